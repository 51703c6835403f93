"""Whatever happens to a run, the same command takes it to the unbroken run's end."""

import json
import os
import pickle
import resource
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fest_fast.cli import main
from fest_fast.model.optimizer import Optimizer
from fest_fast.run import checkpoint_files
from tests.commands import in_use
from tests.tiny import save_tiny

from .replay import assert_replays
from .runs import assert_same_run, assert_same_weights, during_step, interrupted, json_lines, weights

EVERY_STEP = "--steps 6 --checkpoint.every 1 --checkpoint.keep 9"
RELEASED = Path(__file__).with_name("released")


def saved(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


@pytest.mark.parametrize(
    ("newest", "more"),
    [(0, ""), (2, ""), (5, ""), (2, " --model.dtype bfloat16")],
    ids=["no checkpoint", "mid-epoch", "between epochs", "bfloat16"],
)
def test_a_resumed_run_ends_with_the_unbroken_runs_bits(workshop, unbroken, newest, more):
    whole = unbroken(flags := EVERY_STEP + more)
    interrupted(shutil.copytree(whole, workshop.folder / "run"), newest)
    run = workshop.train(flags, "--data.problems", whole.parent / "data.jsonl")
    assert_same_run(run, whole)
    ours, theirs = json_lines(run / "metrics.jsonl"), json_lines(whole / "metrics.jsonl")
    assert sum(a["seconds"] == b["seconds"] for a, b in zip(ours, theirs, strict=True)) == newest


def test_a_gpus_tolerance_allows_rounding_but_not_lost_moments(workshop, unbroken, monkeypatch):
    whole = unbroken(flags := "--checkpoint.every 1 --checkpoint.keep 9")
    assert_same_run(workshop.train(flags, "--optim.lr 0.00300001"), whole, exact=False)
    state_dict = Optimizer.state_dict

    def without_moments(optimizer):
        state = state_dict(optimizer)
        return replace(state, tensors={k: x for k, x in state.tensors.items() if "avg" not in k})

    monkeypatch.setattr(Optimizer, "state_dict", without_moments)
    interrupted(shutil.copytree(whole, workshop.folder / "lost"), 2)
    lost = workshop.train(flags, out="lost")
    with pytest.raises(AssertionError):
        assert_same_weights(lost, whole, exact=False)


def test_raising_steps_extends_a_finished_run_and_keeps_its_model(workshop, unbroken, capsys):
    short = weights(shutil.copytree(unbroken("--steps 2"), workshop.folder / "run"))
    assert "raise steps above 2 to extend it" in workshop.refusal(capsys, "--steps 2")
    assert "a finished run with seed = 0, not 1" in workshop.refusal(capsys, "--seed 1")
    assert_same_run(run := workshop.train(), unbroken())
    (run / "final-2").rename((kept := workshop.folder / "kept").mkdir() or kept / "final")
    torch.testing.assert_close(weights(kept), short, rtol=0, atol=0)


def test_a_finished_run_with_no_checkpoint_is_not_made_again(workshop, one_step, capsys):
    workshop.train("--steps 2 --checkpoint.every 0")
    assert "no checkpoint to be extended from" in workshop.refusal(capsys, "--steps 3")


def test_a_change_is_refused_by_name_and_harms_nothing(workshop, capsys):
    model = f"--model.path {save_tiny(workshop.folder / 'model')}"
    run = interrupted(workshop.train(model, "--checkpoint.every 2"), 2)
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert "optim.lr = 0.003, not 0.1" in workshop.refusal(capsys, model, "--optim.lr 0.1")
    assert 'method = "fest-grpo", not "hpt"' in workshop.refusal(capsys, model, "--method hpt")
    assert "already past" in workshop.refusal(capsys, model, "--steps 1")
    with in_use(run):
        assert "in use by another trainer" in workshop.refusal(capsys, model)
    data = workshop.folder / "data.jsonl"
    data.write_text(data.read_text() + json.dumps({"problem": "say", "answer": "1"}))
    assert "other data" in workshop.refusal(capsys, model)
    save_tiny(workshop.folder / "model", initializer_range=0.2)
    assert "the weights in model.path changed" in workshop.refusal(capsys, model)
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit": lambda folder: flip_a_bit(next(folder.glob("shard*"))),
    "a file cut short": lambda folder: os.truncate(next(folder.glob("shard*")), 1000),
    "a lost file": lambda folder: (folder / "demo_reference.safetensors").unlink(),
    "an empty manifest": lambda folder: (folder / "checkpoint.json").write_text(""),
    "a changed manifest": lambda folder: (path := folder / "checkpoint.json").write_text(
        path.read_text().replace('"data": "', '"data": "0')
    ),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_newest_checkpoint_is_passed_over_and_kept(workshop, unbroken, capsys, damage):
    whole = unbroken(flags := "--checkpoint.every 1 --checkpoint.keep 9")
    run = interrupted(shutil.copytree(whole, workshop.folder / "run"), 3)
    damage(run / "checkpoints/3")
    assert_same_run(workshop.train(flags), whole)
    assert "checkpoints/3 is damaged" in capsys.readouterr().out
    assert saved(run) == ["1", "2", "3", "3.damaged"]


def test_a_run_never_starts_again_unasked(workshop, capsys):
    run = interrupted(workshop.train("--checkpoint.every 2"), 2)
    manifest = run / "checkpoints/2/checkpoint.json"
    manifest.write_text('{"format": 99}')
    assert "from a later fest-fast" in workshop.refusal(capsys)
    manifest.write_text("[]")
    assert "no earlier one is whole" in workshop.refusal(capsys)
    assert saved(run) == ["2"]


def test_a_full_disk_leaves_the_last_good_checkpoint(workshop, one_step, capsys):
    flags, run = "--checkpoint.every 1 --checkpoint.keep 1", one_step
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # room for all but a checkpoint
    try:
        message = workshop.refusal(capsys, flags, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "checkpoints/2 could not be written" in message and "File too large" in message
    assert saved(run) == ["1"]
    assert_replays(workshop.train(flags))
    assert "resuming after step 1" in capsys.readouterr().out


def test_a_checkpoint_in_many_files_loads_with_no_unpickling(workshop, monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("unpickled")

    monkeypatch.setattr(checkpoint_files, "_FILE_BYTES", 50_000)
    run = workshop.train("--steps 1")
    assert {path.suffix for path in (run / "checkpoints/1").iterdir()} == {".safetensors", ".json"}
    assert len(list((run / "checkpoints/1").glob("shard*"))) > 3
    for owner, name in ((pickle, "load"), (pickle, "loads"), (torch, "load")):
        monkeypatch.setattr(owner, name, refuse)
    workshop.train("--steps 2")
    monkeypatch.undo()
    assert_replays(run)


@pytest.mark.parametrize(
    ("number", "when", "updating", "step"),
    [
        (signal.SIGTERM, 3, False, 2),
        (signal.SIGHUP, 2, False, 1),
        (signal.SIGINT, 2, True, 2),
        (signal.SIGUSR1, 2, True, 2),
    ],
    ids=[
        "SIGTERM drops sampling",
        "SIGHUP drops sampling",
        "SIGINT ends the updates",
        "SIGUSR1 ends the updates",
    ],
)
def test_a_signal_saves_and_exits(workshop, unbroken, capsys, request, number, when, updating, step):
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, inherited))
    flags, handler = "--checkpoint.every 0", signal.getsignal(number)
    with during_step(when, lambda: signal.raise_signal(number), updating):
        assert main(workshop.arguments(flags)) == 128 + number
    assert f"step {step} is saved" in capsys.readouterr().err
    assert (saved(workshop.folder / "run"), signal.getsignal(number)) == ([str(step)], handler)
    assert_same_run(workshop.train(flags), unbroken())


@pytest.mark.parametrize("version", range(1, checkpoint_files.FORMAT + 1))
def test_a_released_runs_folder_resumes(tmp_path, monkeypatch, capsys, version):
    """Each was written by the release that brought its format, and was stopped after step 2 of 3."""
    monkeypatch.syspath_prepend(RELEASED.parents[2])
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    run = Path(f"format-{version}")
    assert json.loads((run / "checkpoints/2/checkpoint.json").read_text())["format"] == version
    for steps in ("3", "4"):  # the second resumes from what the first saved
        assert main(["train", f"{run}/recipe.toml", "--steps", steps]) == 0
        assert f"resuming after step {int(steps) - 1}" in capsys.readouterr().out
    assert_replays(run)


def test_a_released_run_goes_on_training_on_its_evaluations_but_no_branch_does(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(RELEASED.parents[2])
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    train = ["train", "a9ca6c5/recipe.toml", "--steps"]
    for steps in ("3", "4"):
        assert main([*train, steps]) == 0
        assert "problems that it has always trained on" in capsys.readouterr().out
    assert main([*train, "5", "--start_from", "a9ca6c5", "--out", "branch"]) == 2
    assert "leaves none to train on" in capsys.readouterr().err
