import re

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.tiny import BOS, EOS, OTHER_EOS, WORDS, load_recipe

from .runs import json_lines, settings


def test_the_folder_and_the_output_hold_what_the_manual_says(workshop, capsys):
    run = workshop.train("--checkpoint.every 1")
    assert settings(run).keys() == load_recipe("fest-grpo").values().keys()
    assert '"auto"' not in (run / "recipe.toml").read_text()
    assert list(load_recipe(str(run / "recipe.toml")).loss.betas) == settings(run)["loss.betas"]
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["2", "3"]
    assert AutoModelForCausalLM.from_pretrained(run / "final").dtype == torch.float32
    assert AutoTokenizer.from_pretrained(run / "final").chat_template

    rows, line = json_lines(run / "rollouts/2.jsonl"), json_lines(run / "metrics.jsonl")[1]
    assert [(r["stream"], r["update"], r["group"], "demo_ids" in r) for r in rows] == [
        (stream, group % 4 // 2, group, stream == "demos" and index == 0)
        for group, stream in enumerate(["problems"] * 4 + ["demos"] * 4)
        for index in range(3)
    ]
    for stream, own in (("problems", rows[:12]), ("demos", rows[12:])):
        assert line[f"{stream}/reward"] == pytest.approx(sum(r["reward"] for r in own) / 12)
        assert line[f"{stream}/length"] == pytest.approx(sum(len(r["response_ids"]) for r in own) / 12)
        assert (
            line[f"{stream}/cut_off"] == sum(r["response_ids"][-1] not in (EOS, OTHER_EOS) for r in own) / 12
        )
        assert (
            line[f"{stream}/all_wrong"]
            == sum(not any(r["reward"] for r in own[i : i + 3]) for i in range(0, 12, 3)) / 4
        )
        assert 1 < line[f"{stream}/entropy"] < 3.18  # ln 24
    assert line["reward"] == line["problems/reward"]
    assert line["lr"] == pytest.approx(2.25e-3)
    assert line["z_min"] < line["z"] < line["z_max"] and 0 < line["w"] < 1
    assert 0 < line["seconds/sample"] + line["seconds/backward"] < line["seconds"]
    assert line["peak_memory_gib"] > 0
    said = capsys.readouterr().out
    assert said.count("entropy: nats a token") == 1
    assert len(re.findall(r"a step takes: sampling [\d.]+ s, update .* ends in [\d.]+ seconds", said)) == 1
    shown = [text for text in said.splitlines() if text.startswith("step ")]
    assert len(shown) == 3 and f"reward {line['reward']:.3f}" in shown[1] and shown[1].endswith(" left")


def test_a_run_with_its_own_reward_grades_against_the_answer_as_written(workshop):
    (workshop.folder / "data.jsonl").write_text('{"problem": "say", "answer": "$007$"}')
    assert json_lines(workshop.train("--method grpo --steps 1") / "rollouts/1.jsonl")[0]["answer"] == "$007$"


def test_sequences_have_one_bos_and_at_most_one_eos(workshop):
    rows = json_lines(workshop.train("--steps 1 --rollout.group_size 16") / "rollouts/1.jsonl")
    stops = (EOS, OTHER_EOS)
    for row in rows:
        assert row["prompt_ids"][0] == BOS and BOS not in row["prompt_ids"][1:]
        for ids in filter(None, (row["response_ids"], row.get("demo_ids"))):
            assert not set(ids[:-1]) & set(stops)
            assert ids[-1] in stops or len(ids) == 9
        assert row.get("demo_ids", [EOS])[-1] == EOS and BOS not in row.get("demo_ids", [])
    assert {EOS, OTHER_EOS} < {row["response_ids"][-1] for row in rows}
    assert any(max(row["response_ids"]) >= len(WORDS) for row in rows)  # beyond the tokenizer, and trained on
