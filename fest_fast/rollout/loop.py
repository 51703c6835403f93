"""The one loop above an engine, for training and evaluation: it makes groups, and ends their responses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from ..data.stops import Stops
from ..distributed.ranks import Ranks
from ..errors import RunError
from ..progress import progress
from ..recipe.schema import RolloutSettings
from ..records import Rollout
from .engine import Engine, Output, Request
from .repetition import STRIDE, Repetition


class GroupRequest(NamedTuple):
    prompt: list[int]
    logprob_tokens: int = 0  # the engine's log-probs are wanted for at least so many of a response's first
    drafts: Sequence[np.ndarray] = ()  # earlier responses to this prompt, for speculation


@dataclass
class _Response:
    """One that is being sampled. It may take several requests in turn."""

    request: Request
    rollout: Rollout  # with the tokens of the requests that have ended
    place: int  # of its group
    repetition: Repetition | None

    def loop_cut(self) -> int | None:
        if self.repetition is None:
            return None
        return self.repetition.read(self.request.ids[len(self.repetition) - len(self.rollout.response) :])


@dataclass
class SamplingLoop:
    engine: Engine
    stops: Stops
    ranks: Ranks
    counts: dict[str, int] = field(default_factory=dict)  # of the last call: logged, summed over the ranks

    def sample(
        self,
        requests: Sequence[GroupRequest],
        seed: int,
        settings: RolloutSettings,
        top_p: float = 1.0,
        on_group: Callable[[int, list[Rollout]], None] = lambda place, rollouts: None,
    ) -> list[list[Rollout]]:
        """Each request's group, which `on_group` also gets, with its place, as soon as it ends.

        A temperature of 0 is greedy. That and `top_p` are for evaluations, which ask for no log-probs.
        """
        own, width = range(len(requests)), self.engine.width
        if width > 1:  # the ranks of one engine must all give it the same requests
            first, member = divmod(self.ranks.rank, width)
            shares = self.ranks.gather((requests, seed))[first * width :][:width]
            requests, seed = [request for share, _ in shares for request in share], shares[0][1]
            own = range(start := sum(len(share) for share, _ in shares[:member]), start + len(own))
        groups = [[Rollout(x.prompt, [], cut_off=True) for _ in range(settings.group_size)] for x in requests]
        unfinished = [settings.group_size] * len(groups)
        self.counts = {"loops_cut": 0} if settings.cut_loops else {}
        with self.engine.awake(settings, top_p, [(x.prompt, draft) for x in requests for draft in x.drafts]):
            running: dict[str, _Response] = {}
            for place, group in enumerate(groups):
                added = self._first_requests(requests[place], place, seed, settings)
                for request, rollout in zip(added, group, strict=True):
                    repetition = Repetition() if settings.cut_loops else None
                    running[request.name] = _Response(request, rollout, place, repetition)
                self.engine.add(added)
            for place in self._run(running, settings):
                unfinished[place] -= 1
                if not unfinished[place] and place in own:
                    on_group(place - own.start, groups[place])
        # An engine's first rank reports them.
        self.counts = {} if self.ranks.rank % width else self.counts | self.engine.counts
        return groups[own.start : own.stop]

    def _first_requests(
        self, asked: GroupRequest, place: int, seed: int, settings: RolloutSettings
    ) -> list[Request]:
        limit, requests = settings.max_tokens, []
        if asked.logprob_tokens and not self.engine.logprobs_are_free:
            limit = min(limit, asked.logprob_tokens)
        for member in range(settings.group_size):
            number, seeds = place * settings.group_size + member, (seed, place, member)
            logprobs: list[float] | None = [] if asked.logprob_tokens else None
            requests.append(Request(f"{number:06}", asked.prompt, limit, seed + number, seeds, logprobs))
        return requests

    def _run(self, running: dict[str, _Response], settings: RolloutSettings) -> Iterator[int]:
        """Gives the place of a rollout's group as that rollout ends."""
        for output in self._outputs(running, settings.cut_loops):
            response = running[output.request_id]
            if not (reason := self._finish(response, output)):
                continue
            request, rollout = running.pop(output.request_id).request, response.rollout
            if reason == "length" and (left := settings.max_tokens - len(rollout.response)):
                # The rest, without log-probs. vLLM's noise depends on the seed and the position alone,
                # so the response goes on unchanged.
                name, prompt = f"{request.name}-rest", rollout.prompt + rollout.response
                response.request = Request(name, prompt, left, request.seed, request.seeds, logprobs=None)
                running[name] = response
                self.engine.add([response.request])
            else:
                yield response.place

    def _outputs(self, running: dict[str, _Response], cuts_loops: bool) -> Iterator[Output]:
        """Steps the engine until nothing runs, and gives whatever may end a request."""
        unread = 0  # about as many tokens as each response has gained since the last look for loops
        while running:
            progress.beat()
            outputs = self.engine.step()
            yield from self._worth_a_look(outputs)
            unread += len(outputs[0].new_token_ids) if outputs else 0
            if cuts_loops and unread >= STRIDE:
                unread = 0
                yield from [Output(name, [], None) for name, each in running.items() if each.loop_cut()]

    def _worth_a_look(self, outputs: list[Output]) -> list[Output]:
        """Those that may end a request. This is all the Python that the loop spends on the other tokens."""
        has_no_stop_id, may_complete = frozenset(self.stops).isdisjoint, self.stops.may_complete
        has_strings = bool(self.stops.strings)
        return [
            output
            for output in outputs
            if output.finish_reason is not None
            or not has_no_stop_id(output.new_token_ids)
            or (has_strings and any(map(may_complete, output.new_token_ids)))
        ]

    def _finish(self, response: _Response, output: Output) -> str | None:
        """Why its request has ended, if it has: "stop", "loop" or "length". The rollout takes its tokens."""
        request, rollout = response.request, response.rollout
        ids = rollout.response + request.ids[:]
        new = range(len(ids) - len(output.new_token_ids), len(ids))
        length, reason = next((n + 1 for n in new if self.stops.ended(ids[: n + 1])), None), "stop"
        if (cut := response.loop_cut()) and not (length and length <= cut):
            length, reason = cut, "loop"
            self.counts["loops_cut"] += 1
        if length:
            self.engine.abort(request.name)
        elif output.finish_reason is None:
            return None
        elif (reason := str(output.finish_reason)) != "length":
            raise RunError(f"the engine gave up on a response ({reason})")
        rollout.extend(ids[len(rollout.response) : length])  # a step may go past the end
        rollout.cut_off = reason != "stop"
        if request.logprobs is not None:
            rollout.engine_logprobs = torch.from_numpy(np.array(request.logprobs[:length], np.float32))
        return reason


def engine_seed(*sources: int) -> int:
    """The loop adds to it, within an int64."""
    return int(np.random.SeedSequence(sources).generate_state(1, np.uint64)[0]) >> 2
