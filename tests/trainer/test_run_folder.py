import json
import shutil
import tomllib

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from fest_fast.recipe import Recipe
from fest_fast.recipe_file import load_recipe, read_toml
from fest_fast.run import checkpoints
from fest_fast.run.folder import RunFolder
from tests.tiny import BOS, EOS, OTHER_EOS, WORDS

from .runs import json_lines, weights


def test_the_folder_holds_what_the_manual_says(workshop, capsys):
    run = workshop.train("--checkpoint.every 1")
    assert set(read_toml(run / "recipe.toml")) == set(Recipe().values())
    assert '"auto"' not in (run / "recipe.toml").read_text()
    assert (
        list(load_recipe(str(run / "recipe.toml")).loss.betas)
        == tomllib.loads((run / "recipe.toml").read_text())["loss"]["betas"]
    )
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
    assert line["lr"] == pytest.approx(2e-3)
    assert line["z_min"] < line["z"] < line["z_max"] and 0 < line["w"] < 1
    assert 0 < line["seconds/sample"] + line["seconds/backward"] < line["seconds"]
    assert line["peak_memory_gib"] > 0
    shown = [text for text in capsys.readouterr().out.splitlines() if text.startswith("step ")]
    assert len(shown) == 3 and f"reward {line['reward']:.3f}" in shown[1] and shown[1].endswith(" left")


def test_a_checkpoint_has_format_1(workshop):
    """Users have these on disk. A change needs a new number, and a way to read this one."""
    run = workshop.train("--steps 1")
    about = json.loads((run / "checkpoints/1/checkpoint.json").read_text())
    assert (about["format"], about["step"], about["data"][:16]) == (1, 1, "53c545f9597ecb07")
    state, trained = load_file(run / "checkpoints/1/state.safetensors"), weights(run)
    kinds = ("weight", "exp_avg", "exp_avg_sq", "step")
    assert set(state) == {f"{kind}/{name}" for kind in kinds for name in trained}
    assert all(torch.equal(state[f"weight/{name}"], trained[name]) for name in trained)
    assert set(load_file(run / "checkpoints/1/demo_reference.safetensors")) == {"0", "1", "2"}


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


def interrupted(run, newest):
    """Leaves the folder as a kill between two checkpoints does."""
    shutil.rmtree(run / "final")
    for path in (run / "checkpoints").iterdir():
        if int(path.name) > newest:
            shutil.rmtree(path)
    with (run / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": ')
    return run


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's backward pass is not repeatable to the bit")
@pytest.mark.parametrize("newest", [0, 2, 5], ids=["no checkpoint", "mid-epoch", "between epochs"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_resumed_run_ends_with_the_unbroken_runs_bits(workshop, newest, dtype):
    flags = f"--steps 6 --checkpoint.every 1 --checkpoint.keep 9 --model.dtype {dtype}"
    whole = workshop.train(flags, out="whole")
    interrupted(shutil.copytree(whole, workshop.folder / "run"), newest)
    run = workshop.train(flags)
    torch.testing.assert_close(weights(run), weights(whole), rtol=0, atol=0)
    assert (run / "rollouts/6.jsonl").read_text() == (whole / "rollouts/6.jsonl").read_text()
    ours, theirs = json_lines(run / "metrics.jsonl"), json_lines(whole / "metrics.jsonl")
    assert [line["step"] for line in ours] == [1, 2, 3, 4, 5, 6]
    assert sum(a["seconds"] == b["seconds"] for a, b in zip(ours, theirs, strict=True)) == newest


def test_an_unfinished_run_refuses_a_change_by_name(workshop, capsys):
    run = interrupted(workshop.train("--checkpoint.every 2"), 2)
    assert "optim.lr = 0.003, not 0.1" in workshop.refusal(capsys, "--optim.lr 0.1")
    assert "already past" in workshop.refusal(capsys, "--steps 1")
    with RunFolder(run, writes=True).locked():
        assert "in use by another trainer" in workshop.refusal(capsys)
    data = workshop.folder / "data.jsonl"
    original = data.read_text()
    data.write_text(original + json.dumps({"problem": "say", "answer": "1"}))
    assert "other data" in workshop.refusal(capsys)
    data.write_text(original)
    (run / "checkpoints/2/state.safetensors").write_bytes(b"damaged")
    assert "checkpoints/2 is damaged" in workshop.refusal(capsys)


def test_a_save_that_fails_leaves_the_last_good_checkpoint(workshop, capsys, monkeypatch):
    save = checkpoints.save_file

    def fills_the_disk(tensors, path):
        save(tensors, path)
        if ".2." in str(path):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoints, "save_file", fills_the_disk)
    assert "No space left" in workshop.refusal(capsys, "--checkpoint.every 1 --checkpoint.keep 1", status=1)
    assert [path.name for path in (workshop.folder / "run/checkpoints").iterdir()] == ["1"]
    monkeypatch.undo()
    workshop.train()
    assert "resuming after step 1" in capsys.readouterr().out
