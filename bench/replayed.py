"""One `fest-fast train` for runs.py, which may hand over given responses: RESPONSES OUT RECIPE FLAGS"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from fest_fast.cli import main
from fest_fast.methods import Method, Part, Tally
from fest_fast.records import Rollout
from fest_fast.rollout.loop import GroupRequest, SamplingLoop

# A GPU's share of a step, in rounds that each need the interpreter, as launching work does. A real step's
# sampling is ten times as long, and so hides more.
_ROUND, _SAMPLING_ROUNDS, _UPDATE_ROUNDS = 0.02, 400, 75
_DEVICE_SECONDS = _ROUND * (_SAMPLING_ROUNDS + 2 * _UPDATE_ROUNDS)
_GROUP_SIZE = 8
Groups = Iterator[tuple[int, list[Rollout]]]  # with their places, as they end
Replay = Callable[[Sequence[GroupRequest]], Groups]
_traces: dict[tuple[int, ...], list[int]] = {}
_starts: list[float] = []
_making: list[float] = []  # seconds spent making the responses, which is the engine's work


class Sleeping(Method):
    """It has no pass that needs no reward, so nothing but sampling hides its grading."""

    uses_demos, demo_rollouts = True, "graded"

    def __init__(self, recipe: Any, policy: Any, demos: Sequence[Any]) -> None:
        super().__init__(recipe, policy, demos)
        policy.logprobs = lambda traces: [torch.zeros(len(trace.response)) for trace in traces]
        _traces.update({tuple(p.ids): p.demo.response for p in demos})

    def on_problems(self, part: Part, tally: Tally) -> None:
        _sleep(_UPDATE_ROUNDS)

    def needs_old_logprobs(self, part: Part) -> list[Any]:
        return []


def _sleep(rounds: int) -> None:
    for _ in range(rounds):
        time.sleep(_ROUND)


def _rollout(request: GroupRequest, ids: list[int], cut_off: bool) -> Rollout:
    logprobs = torch.zeros(len(ids)) if request.logprob_tokens else None
    return Rollout(request.prompt, ids, cut_off=cut_off, engine_logprobs=logprobs)


def _short(requests: Sequence[GroupRequest]) -> Groups:
    random = np.random.default_rng(0)
    for place, request in enumerate(requests):
        each = [random.integers(1, 99, random.integers(10, 21)).tolist() for _ in range(_GROUP_SIZE)]
        yield place, [_rollout(request, ids, cut_off=True) for ids in each]


def _r1(requests: Sequence[GroupRequest], together: bool = False) -> Groups:
    """Each prompt's own trace, less a few tokens at its start, so that no two responses are the same."""
    _starts.append(start := time.perf_counter())
    random, longest = (
        np.random.default_rng([len(_starts), int(os.environ["RANK"])]),
        max(_traces.values(), key=len),
    )
    groups = []
    for place, request in enumerate(requests):
        trace = _traces.get(tuple(request.prompt), longest)
        each = [trace[cut:] for cut in random.choice(200, _GROUP_SIZE, replace=False)]
        end = _SAMPLING_ROUNDS if together else len(trace) * _SAMPLING_ROUNDS // len(longest)
        groups.append((end, place, [_rollout(request, ids, cut_off=False) for ids in each]))
    _making.append(time.perf_counter() - start)
    done = 0
    for end, place, rollouts in sorted(groups):
        _sleep(end - done)
        done = end
        yield place, rollouts
    _sleep(_SAMPLING_ROUNDS - done)


def run() -> None:
    """Prints each step's metrics, or the mean seconds that the device waited in a step after the first."""
    responses, out, recipe, *flags = sys.argv[1:]
    replays: dict[str, Replay] = {"short": _short, "r1": _r1, "r1-together": partial(_r1, together=True)}
    sample = _in_place_of_sampling(replays[responses]) if responses in replays else SamplingLoop.sample
    with patch.object(SamplingLoop, "sample", sample):
        if status := main(["train", recipe, "--out", out, *flags]):
            sys.exit(status)
    if os.environ.get("RANK", "0") == "0":
        found = list(map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines()))
        if _starts:
            waits = np.diff(_starts) - _making[:-1] - _DEVICE_SECONDS
            found = [{"seconds": fmean(waits[1:]), "tokens": round(found[-1]["problems/length"])}]
        print(json.dumps(found))


def _in_place_of_sampling(replay: Replay) -> Callable[..., list[list[Rollout]]]:
    def sample(_: Any, requests: Sequence[GroupRequest], *__: Any, on_group: Any) -> list[list[Rollout]]:
        groups = {}
        for place, rollouts in replay(requests):
            groups[place] = rollouts
            on_group(place, rollouts)
        return [groups[place] for place in range(len(requests))]

    return sample


if __name__ == "__main__":
    from bench import replayed  # the one copy that the recipe's method is also taken from

    replayed.run()
