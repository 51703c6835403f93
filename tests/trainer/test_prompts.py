"""The settings of a prompt and its end, through a whole run and its evaluation."""

import json

import pytest

from fest_fast.cli import main
from tests.tiny import EOS, OTHER_EOS, WORDS

from .runs import json_lines

STOPS = {WORDS.index(word) for word in ("1", "2", "so")}


def test_two_ranks_and_a_later_evaluation_share_the_prompts_and_the_stop_strings(workshop):
    folder = workshop.folder
    (folder / "own.jinja").write_text("{% for m in messages %}{{ m.content }} {% endfor %}{{ closing }}")
    for n in range(4):
        turns = [{"role": "system", "content": "0"}, {"role": "user", "content": "say "}]
        row = {"prompt": turns, "n": n + 3, "answer": n, "demo": "9 so 8"}
        (folder / f"part-{n}.jsonl").write_text(json.dumps(row))
    flags = (
        f"--steps 1 --data.problems {folder}/part-[012].jsonl {folder}/part-3.jsonl --rollout.stop 1 2 so "
        f'--data.template {folder}/own.jinja --data.template_options {{closing="bot"}} '
        "--data.problem_format {prompt}{n}"
    )
    result = workshop.launch(flags, ranks=2, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    assert "4 demos go on past a string of rollout.stop" in result.stdout
    run = folder / "run"
    rows = json_lines(run / "rollouts/1.jsonl")
    assert {row["prompt"] for row in rows if "prompt" in row} == {f"0 say {n} bot" for n in range(3, 7)}
    assert {tuple(row["demo_ids"]) for row in rows if "demo_ids" in row} == {(19, 8)}
    responses = [row["response_ids"] for row in rows if row["stream"] == "problems"]
    assert not any(STOPS & set(ids[:-1]) for ids in responses) and STOPS & {ids[-1] for ids in responses}
    cut_off = sum(ids[-1] not in STOPS | {EOS, OTHER_EOS} for ids in responses) / len(responses)
    assert json_lines(run / "metrics.jsonl")[0]["problems/cut_off"] == pytest.approx(cut_off)

    assert main(["eval", str(run), f"{folder}/part-*", "--engine", "transformers", "--out", f"{run}/e"]) == 0
    rows = json_lines(run / "e/responses.jsonl")
    assert {row["problem"] for row in rows} == {f"system: 0\n\nuser: say {n}" for n in range(3, 7)}
    stopped = [row for row in rows if {"1", "2", "so"} & set(row["response"].split())]
    assert stopped and all(
        row["response"].endswith(("1", "2", "so")) and not row["cut_off"] for row in stopped
    )
    assert json.loads((run / "e/results.json").read_text())["template_options"] == {"closing": "bot"}


def test_training_evaluation_and_verify_grade_multiple_choice_alike(workshop, capsys):
    """The model has digits and no letters, so a response of one token picks an option by its text."""
    folder = workshop.folder
    rows = [{"problem": f"say {n}", "options": ["0", "1", "2"], "answer": "ABC"[n]} for n in range(3)]
    (folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = "--steps 1 --method grpo --reward.function math --data.max_prompt_tokens 32"
    run = workshop.train(flags, "--rollout.max_tokens 1 --rollout.group_size 64")
    flags = f"--engine transformers --samples 128 --temperature 2 --max-tokens 1 --out {run}/e"
    assert main(["eval", str(run), f"{folder}/data.jsonl", *flags.split()]) == 0
    for path in (run / "rollouts/1.jsonl", run / "e/responses.jsonl"):
        graded = json_lines(path)
        asked = [rows["ABC".index(row["answer"])] | {"response": row["response"]} for row in graded]
        (folder / "asked.jsonl").write_text("".join(json.dumps(row) + "\n" for row in asked))
        capsys.readouterr()
        assert main(["verify", f"{folder}/asked.jsonl"]) == 0
        verdicts = [json.loads(line)["correct"] for line in capsys.readouterr().out.splitlines()]
        assert any(verdicts) and verdicts == [row.get("correct", row.get("reward")) for row in graded]
        assert verdicts == [row["response"] == row["problem"][-1] for row in asked]
