"""`start_from` goes on from another run's checkpoint, and leaves that run alone."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from fest_fast.cli import main
from tests.tiny import save_tiny

from .runs import assert_same_weights, interrupted, json_lines, weights
from .test_resume import RELEASED

FLAGS = "--steps 4 --checkpoint.every 1 --checkpoint.keep 9"


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "flags", ["--method fest-dpo", "--method mifo --loss.queue_size 3", "--model.lora_rank 2"]
)
def test_under_the_same_settings_it_ends_as_the_first_run_did(workshop, flags):
    first = workshop.train(FLAGS, flags, out="first")
    before = contents(first)
    run = workshop.train(FLAGS, flags, f"--start_from {first}/checkpoints/2")
    assert_same_weights(run, first)
    assert [line["step"] for line in json_lines(run / "metrics.jsonl")] == [3, 4]
    assert contents(first) == before


def test_another_rate_applies_and_the_branch_resumes_and_extends_without_the_first_run(
    workshop, unbroken, capsys
):
    first = shutil.copytree(unbroken("--steps 2"), workshop.folder / "first")
    still = workshop.train(FLAGS, f"--start_from {first} --optim.lr 0 --optim.final_lr 0", out="still")
    torch.testing.assert_close(weights(still), weights(first), rtol=0, atol=0)
    flags = f"{FLAGS} --start_from {first} --optim.final_lr 1e-4"
    whole = workshop.train(flags, "--steps 5", out="whole")
    interrupted(workshop.train(flags), 2)
    shutil.rmtree(first)
    assert "an unfinished run with start_from" in workshop.refusal(capsys, flags, "--start_from other")
    workshop.train(flags)
    run = workshop.train(flags, "--steps 5")
    assert_same_weights(run, whole)
    assert [(x["step"], x["lr"]) for x in json_lines(run / "metrics.jsonl")] == [(n, 1e-4) for n in (3, 4, 5)]
    assert (run / "final-4").is_dir()
    assert main(["report", str(run), "--out", str(workshop.folder / "report.html")]) == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method relift --loss.queue_size 1 --rollout.group_size 1", "method"),
        ("--seed 1", "the data"),
        ("--rollout.temperature 2", "rollout.temperature"),
    ],
)
def test_state_that_no_longer_holds_is_left_behind(workshop, unbroken, capsys, flags, cause):
    """At a rate of 0 the policy is the reference, so z is 0 unless a demo's reference score is stale."""
    still = "--optim.lr 0 --optim.final_lr 0"
    run = workshop.train(still, flags, "--start_from", unbroken(f"{still} --steps 2"))
    assert f"starts afresh, since {cause}" in capsys.readouterr().out
    (line,) = json_lines(run / "metrics.jsonl")
    assert line["extra_grad_norms"] if cause == "method" else max(line["z_max"], -line["z_min"]) < 1e-5


def test_what_cannot_go_on_is_refused_by_name(workshop, unbroken, capsys, tmp_path):
    first = unbroken("--steps 2")
    for flags, cause in {
        "--steps 2": "already at step 2",
        "--model.lora_rank 2": "model.lora_rank = 0, not 2",
        f"--model.path {save_tiny(tmp_path / 'other', initializer_range=0.2)}": "another model",
        f"--start_from {first}/checkpoints/1": "has kept checkpoints of steps 2",
        f"--start_from {tmp_path}": "neither a run nor",
        f"--out {first}/inside": "untouched",
    }.items():
        assert cause in workshop.refusal(capsys, "--start_from", first, flags)


def test_the_first_format_can_be_branched(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(RELEASED.parents[2])
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    assert main(["train", "format-1/recipe.toml", "--start_from", "format-1", "--out", "branch"]) == 0
    assert main(["train", "format-1/recipe.toml"]) == 0
    assert_same_weights(tmp_path / "released/branch", tmp_path / "released/format-1")


def test_a_new_method_begins_from_the_branchs_weights(workshop, unbroken):
    first = unbroken("--steps 2")
    run = workshop.train(f"--start_from {first} --method mifo --data.shots 3 --loss.queue_size 99")
    saved = load_file(next(run.glob("checkpoints/3/shard*")))
    noted = {key.removeprefix("method/before/"): x for key, x in saved.items() if key.startswith("method/")}
    torch.testing.assert_close(noted, weights(first), rtol=0, atol=0)
