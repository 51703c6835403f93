"""A checkpoint is written beside the next step, and is still that of its own."""

import threading

import psutil
import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file

from fest_fast import train
from fest_fast.run import checkpoint_files

from .runs import REPEATS_TO_THE_BIT, json_lines
from .test_host import PATIENCE, before


@pytest.mark.skipif(not REPEATS_TO_THE_BIT, reason="compares two runs bit by bit")
def test_the_next_step_is_made_before_the_files_are_and_changes_none_of_them(workshop, monkeypatch):
    flags = {"method": "mifo", "loss.queue_size": 3, "steps": 4, "checkpoint.every": 2}
    stepped, seen, run, waiting = threading.Event(), [], workshop.folder / "run", workshop.folder / "waiting"
    train(workshop.recipe, flags | {"out": waiting, "checkpoint.background": False})

    def on_step(metrics):
        if metrics["step"] == 3:
            seen.append((run / "checkpoints/2").exists())
            stepped.set()

    def on_write(writer, *_):
        if "trial" not in str(writer.path):
            seen.append(stepped.wait(PATIENCE))

    before(monkeypatch, checkpoint_files._Writer, "write_data", on_write)
    train(workshop.recipe, flags | {"out": run}, callbacks=[on_step])
    assert seen == [False, True, True]
    paths = [path.relative_to(waiting) for path in waiting.glob("checkpoints/*/*.safetensors")]
    assert len(paths) == 6
    for path in paths:
        torch.testing.assert_close(load_file(run / path), load_file(waiting / path), rtol=0, atol=0)
    ours, theirs = (checkpoint_files.read_manifest(each / "checkpoints/2") for each in (run, waiting))
    assert ours["method_values"] == theirs["method_values"] != {}


@pytest.mark.parametrize(("spare", "waits"), [(300_000, True), (3_000_000, False)])
def test_a_host_with_no_room_for_a_copy_waits_and_says_so(workshop, monkeypatch, capsys, spare, waits):
    memory = psutil.virtual_memory()._replace(available=spare)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    run = workshop.train("--steps 1")
    assert ("a step waits for each checkpoint" in capsys.readouterr().out) == waits
    assert ("background = false" in (run / "recipe.toml").read_text()) == waits


def test_a_process_group_for_gpus_alone_does_not_matter(workshop, capsys):
    """As vLLM leaves it."""
    dist.init_process_group("cuda:gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert "background = true" in (workshop.train("--steps 1") / "recipe.toml").read_text()
        workshop.train("--steps 2")
    finally:
        dist.destroy_process_group()
    assert "resuming after step 1" in capsys.readouterr().out


@pytest.mark.parametrize("background", ["auto", "false"])
@pytest.mark.parametrize("fault", ["could not be written", "cannot be read back"])
def test_a_checkpoint_that_would_fail_stops_the_run_before_step_1(
    workshop, monkeypatch, capsys, background, fault
):
    save_file = checkpoint_files.save_file

    def save_wrongly(tensors, *rest):
        if fault == "could not be written":
            raise OSError("no room")
        save_file({name: x + 1 for name, x in tensors.items()}, *rest)

    monkeypatch.setattr(checkpoint_files, "save_file", save_wrongly)
    assert fault in workshop.refusal(capsys, f"--checkpoint.background {background}", status=1)
    assert not json_lines(workshop.folder / "run/metrics.jsonl")
    monkeypatch.undo()
    assert [path.name for path in workshop.train().glob("checkpoints/*")] == ["3"]
