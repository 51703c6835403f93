import json
from statistics import fmean

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter

from .runs import interrupted, json_lines


def test_tensorboard_has_each_step_once_after_a_resume(workshop):
    flags = f"--steps 4 --checkpoint.every 2 --eval.files {workshop.held_out} --eval.every 2"
    interrupted(workshop.train(flags), 2)
    run = workshop.train(flags)
    board, lines = EventAccumulator(str(run / "tensorboard")).Reload(), json_lines(run / "metrics.jsonl")
    for name, of in (("reward", float), ("grad_norms", fmean)):
        assert [point.step for point in board.Scalars(name)] == [1, 2, 3, 4]
        assert [point.value for point in board.Scalars(name)] == pytest.approx([of(x[name]) for x in lines])
    assert [point.step for point in board.Scalars("eval/data/avg")] == [0, 2, 4]


def test_weights_and_biases_gets_one_run_across_a_resume(workshop):
    pytest.importorskip("wandb")
    private = {f"WANDB_{kind}_DIR": str(workshop.folder / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    for steps in (1, 2):
        result = workshop.launch(
            f"--log.wandb trial --log.wandb_name my-own-name --steps {steps}",
            WANDB_MODE="offline",
            WANDB_ERROR_REPORTING="false",
            **private,
        )
        assert result.returncode == 0, result.stderr
    run = workshop.folder / "run"
    logs = sorted(run.glob("wandb/offline-run-*/*.wandb"))
    assert [path.name for path in logs] == [f"run-{(run / 'wandb-id').read_text()}.wandb"] * 2
    for path, line in zip(logs, json_lines(run / "metrics.jsonl"), strict=True):
        assert json.dumps(line["problems/entropy"]).encode() in path.read_bytes()
        assert path.read_bytes().count(b"my-own-name") > 1  # the run's name, and in its config


def test_a_missing_tracker_is_named_before_any_work(workshop, capsys, monkeypatch):
    monkeypatch.setattr("fest_fast.run.trackers.find_spec", lambda name: name != "wandb")
    assert "pip install wandb" in workshop.refusal(capsys, "--log.wandb trial")
    assert not (workshop.folder / "run").exists()


def test_step_0_is_logged_again_when_a_run_starts_again(workshop):
    flags = f"--steps 1 --eval.files {workshop.held_out} --eval.every 1"
    interrupted(workshop.train(flags), 0)
    board = EventAccumulator(str(workshop.train(flags) / "tensorboard")).Reload()
    assert [point.step for point in board.Scalars("eval/avg")] == [0, 1]


def test_a_tracker_that_fails_is_turned_off_and_the_run_goes_on(workshop, capsys, monkeypatch):
    real = RecordWriter.write

    def full(writer, record):
        if b"reward" in record:
            raise OSError(28, "No space left on device")
        real(writer, record)

    monkeypatch.setattr(RecordWriter, "write", full)
    assert (workshop.train() / "final").exists()
    assert capsys.readouterr().out.count("TensorBoard gets no more metrics") == 1
