"""Real processes, and real signals."""

import json
import os
import signal
import subprocess

import pytest

from .runs import ENVIRONMENT, assert_same_run, command_line, forked, json_lines, launch, wait_for_a_step


@pytest.mark.slow
def test_a_run_killed_anywhere_ends_with_the_unbroken_runs_bits(workshop):
    flags = "--method mifo --loss.queue_size 3 --steps 8 --checkpoint.every 1 --checkpoint.keep 1"
    flags += f" --eval.files {workshop.held_out} --eval.every 3 --eval.samples 2 --rollout.batch_size 12"
    result = workshop.launch(flags, module="tests.trainer.killed_runs")
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.rpartition("kills: ")[2]) >= 10
    run, whole = workshop.folder / "run", workshop.train(flags, out="whole")
    assert_same_run(run, whole)
    for name in ("0", "3", "6", "8"):
        assert (run / "evals" / name / "responses.jsonl").read_text() == (
            whole / "evals" / name / "responses.jsonl"
        ).read_text()
    assert not list(run.rglob(".*.partial"))


def test_sigterm_to_one_of_two_ranks_saves_and_they_resume_to_the_bit(workshop):
    flags, on_the_cpu = "--steps 25 --checkpoint.every 0", {"CUDA_VISIBLE_DEVICES": ""}
    with forked(workshop.arguments(flags, "--steps 5000"), ranks=2, **on_the_cpu) as (processes, output):
        wait_for_a_step(processes, output)
        os.kill(processes[1].pid, signal.SIGTERM)
        for process in processes:
            process.join(120)
        errors = output("stderr")
        assert [process.exitcode for process in processes] == [143, 143], errors
    (checkpoint,) = (workshop.folder / "run/checkpoints").iterdir()
    assert errors.count(f"step {checkpoint.name} is saved") == 1
    assert len(list(checkpoint.glob("shard*"))) == 2

    steps = f"--steps {int(checkpoint.name) + 3}"
    commands = [workshop.arguments(flags, steps, out=out) for out in ("run", "whole")]
    result = launch([json.dumps(commands)], ranks=2, module="tests.trainer.several_runs", **on_the_cpu)
    assert result.returncode == 0, result.stderr
    assert_same_run(workshop.folder / "run", workshop.folder / "whole", exact=True)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (None, 141)], ids=["Ctrl-C", "head"])
def test_a_run_whose_reader_is_gone_still_saves(workshop, number, status):
    command = command_line(workshop.arguments("--steps 5000 --checkpoint.every 0"))
    with subprocess.Popen(
        command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert any(line.startswith(b"step") for line in process.stdout)
        if number:
            process.send_signal(number)
        process.stdout.close()
        assert process.wait(timeout=120) == status
    (checkpoint,) = (workshop.folder / "run/checkpoints").iterdir()
    assert int(checkpoint.name) == len(json_lines(workshop.folder / "run/metrics.jsonl"))
