"""Two CPU ranks on loopback."""

import json
import shutil

import pytest

from fest_fast.distributed.ranks import Ranks

from .replay import assert_replays
from .runs import forked, json_lines, launch_fresh, wait_for_a_step

ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize(
    "flags",
    [
        "--method fest-grpo --rollout.prompts 6 --rollout.demo_prompts 4 --optim.micro_batch_tokens 20",
        pytest.param(
            "--method fest-dpo --rollout.prompts 2 --rollout.demo_prompts 2 --optim.micro_batch_tokens 1",
            marks=pytest.mark.slow,
        ),
        "--method grpo --rollout.prompts 1 --optim.updates_per_step 1",  # one rank has nothing to do
    ],
    ids=["uneven", "one group each", "an idle rank"],
)
def test_two_ranks_make_one_ranks_gradient_and_one_can_resume_them(workshop, flags):
    result = workshop.launch(flags, "--steps 2", ranks=2, **ON_THE_CPU)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("step 2/2") == 1
    run = workshop.folder / "run"
    assert_replays(run)
    full = [
        tuple(row["response_ids"])
        for row in json_lines(run / "rollouts/1.jsonl")
        if len(row["response_ids"]) > 4
    ]
    assert len(set(full)) == len(full)

    shutil.rmtree(run / "final")
    assert_replays(workshop.train(flags, "--steps 3"))


def test_bad_input_is_reported_once(workshop):
    result = workshop.launch("--data.shots 99", ranks=2, **ON_THE_CPU)
    assert result.returncode != 0
    assert result.stderr.count("has only 10 demos") == 1


@pytest.mark.slow
def test_two_runs_and_a_refusal_under_the_real_torchrun(workshop):
    flags = {"first": "--method fest-grpo", "second": "--method mifo", "third": "--data.shots 99"}
    commands = [workshop.arguments(each, out=out) for out, each in flags.items()]
    result = launch_fresh([json.dumps(commands)], ranks=2, module="tests.trainer.several_runs", **ON_THE_CPU)
    assert result.returncode != 0
    assert "has only 10 demos" in result.stderr
    assert_replays(workshop.folder / "first")
    assert_replays(workshop.folder / "second")


def test_a_rank_that_dies_ends_the_other_with_an_error(workshop):
    """With no torchrun to clean up, as when the dead rank is on another node."""
    with forked(workshop.arguments("--steps 5000"), ranks=2, **ON_THE_CPU) as ((first, second), output):
        wait_for_a_step([first, second], output)
        second.kill()
        first.join(120)
        assert first.exitcode == 1
        assert "lost contact with another rank" in output("stderr")


def test_work_is_balanced_by_tokens():
    ranks = Ranks()
    ranks.count = 2
    assert ranks.balance([1, 9, 2, 3, 4, 1]) == [[0, 1], [2, 3, 4, 5]]
    assert ranks.balance([1, 9, 2], loads=[0.0, 20.0]) == [[0, 1, 2], []]
