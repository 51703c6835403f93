"""What the host does beside the device: grading, logging and balancing prompts over ranks."""

import json
import os
import shutil
import signal
import threading
import time
from types import SimpleNamespace

import pytest
import torch.distributed as dist

from fest_fast import train
from fest_fast.cli import main
from fest_fast.distributed.ranks import Ranks
from fest_fast.methods import Method, Rollout
from fest_fast.model.policy import Policy
from fest_fast.rollout.history import History
from fest_fast.rollout.loop import SamplingLoop
from tests.rewards import coin

from .parts import made_up
from .replay import assert_replays
from .runs import assert_same_run, during_step, json_lines, launch

PATIENCE = 60  # seconds, after which what should run side by side is taken to run in turn


def before(monkeypatch, owner, name, action):
    real = getattr(owner, name)

    def preceded(*arguments, **more):
        action(*arguments)
        return real(*arguments, **more)

    monkeypatch.setattr(owner, name, preceded)


def test_grading_begins_while_sampling_and_ends_beside_the_passes_that_need_no_reward(workshop, monkeypatch):
    grading, scoring = workshop.folder / "grading", workshop.folder / "scoring"
    deadline, sample = time.monotonic() + PATIENCE, SamplingLoop.sample

    def wait_for(file):
        while not file.exists():
            assert time.monotonic() < deadline, file.name
            time.sleep(0.01)

    def slow_to_end(*arguments, **more):
        groups = sample(*arguments, **more)
        wait_for(grading)
        return groups

    def reward(response, answer):
        grading.touch()
        wait_for(scoring)
        return coin(response, answer)

    monkeypatch.setattr(SamplingLoop, "sample", slow_to_end)
    before(monkeypatch, Policy, "score_old", lambda _, traces: traces and scoring.touch())
    flags = {"out": workshop.folder / "run", "steps": 1, "reward.timeout": 2 * PATIENCE}
    (line,) = assert_replays(train(workshop.recipe, flags, reward=reward).path)
    assert line["verifier/function"] == 24


def test_a_step_is_logged_beside_the_next_and_before_any_checkpoint(workshop, monkeypatch):
    sampling, met, run = threading.Event(), [], workshop.folder / "run"

    def slow_disk(_, path):
        if str(path).startswith(f"{run}/rollouts"):
            met.append(sampling.wait(PATIENCE))
            time.sleep(0.3)  # for a checkpoint that does not wait to get ahead
            met.append(not list(run.glob("checkpoints/[0-9]")))

    before(monkeypatch, os, "replace", slow_disk)
    with during_step(2, sampling.set):
        assert_replays(workshop.train("--steps 2"))
    assert met == [True] * 4


def test_a_log_that_fails_stops_the_run_and_no_checkpoint_is_ahead_of_it(workshop, unbroken, capsys):
    flags, run = "--checkpoint.every 1 --checkpoint.keep 9", workshop.folder / "run"
    with during_step(2, lambda: (run / "rollouts/2.jsonl/x").mkdir(parents=True)):
        assert "rollouts/2.jsonl could not be written" in workshop.refusal(capsys, flags, status=1)
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["1"]
    assert_same_run(workshop.train(flags), unbroken(flags))


class Terminated(Method):
    def while_grading(self, demos):
        signal.raise_signal(signal.SIGTERM)


def test_a_signal_does_not_wait_for_a_slow_reward(workshop, capsys):
    flags = f"--method {__name__}:Terminated --reward.function tests.rewards:never --reward.timeout 1000"
    assert main(workshop.arguments(flags)) == 143
    assert "no step was made" in capsys.readouterr().err
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("grading", "log"))]


@pytest.mark.parametrize(("flags", "wanted"), [("", [256] + [0] * 7), ("--loss.importance_cap 2", [9] * 8)])
def test_the_engine_is_asked_only_for_log_probs_that_are_used(workshop, monkeypatch, flags, wanted):
    asked = []
    before(monkeypatch, SamplingLoop, "sample", lambda _, requests, *rest: asked.extend(requests))
    workshop.train("--steps 1", flags)
    assert [request.logprob_tokens for request in asked] == wanted


def test_prompts_are_balanced_by_their_last_lengths_and_demo_prompts_keep_their_drafts():
    groups, history, ranks = made_up([[0, 0]] * 5), History(), Ranks()
    for group, length in zip(groups[:4], (90, 10, 40, 20), strict=True):
        group.rollouts[:] = [Rollout(group.prompt.ids, [length] * length, cut_off=False)]
    prompts, ranks.count = [group.prompt for group in groups], 2
    assert ranks.balance(history.expected_tokens(prompts)) == [[0, 2, 4], [1, 3]]
    history.note(groups[:3], as_drafts=False)
    history.note(groups[3:4], as_drafts=True)
    assert [[x.tolist() for x in history.drafts(prompt)] for prompt in prompts[2:4]] == [[], [[20] * 20]]
    (resumed := History()).load_state_dict(SimpleNamespace(file=history.state_dict().files.get))
    assert resumed.expected_tokens(prompts) == [90, 10, 40, 20, 40]
    assert ranks.balance(resumed.expected_tokens(prompts)) == [[0, 1], [2, 3, 4]]


def test_on_two_ranks_ids_are_never_pickled_and_known_lengths_are_resumed(workshop):
    flags = "--steps 3 --checkpoint.every 2 --loss.importance_cap 2"
    commands = [
        workshop.arguments(flags, *more, out=out) for out, *more in (["whole"], ["run", "--steps 2"], ["run"])
    ]
    result = launch([json.dumps(commands)], ranks=2, module=__name__, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    shutil.rmtree(workshop.folder / "run/final-2")
    assert_same_run(workshop.folder / "run", workshop.folder / "whole")
    assert all("engine_logprobs" in row for row in json_lines(workshop.folder / "run/rollouts/3.jsonl"))
    assert_replays(workshop.folder / "run")


if __name__ == "__main__":
    import pickle

    from . import several_runs

    def gather_no_rollout(values, value, real=dist.all_gather_object, **keywords):
        assert not any(name in pickle.dumps(value) for name in (b"Rollout", b"Sample", b"ndarray"))
        real(values, value, **keywords)

    dist.all_gather_object = gather_no_rollout
    several_runs.main()
