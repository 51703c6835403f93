"""The one loop above an engine, for training and evaluation: it makes groups, and ends their turns."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from ..data.stops import Stops
from ..distributed.ranks import Ranks
from ..errors import RunError
from ..progress import progress
from ..recipe.schema import RolloutSettings
from ..records import Dialogue, Rollout
from .engine import Engine, Output, Request
from .repetition import STRIDE, Repetition
from .replies import Replies
from .responder import Episode, Reply, Responder
from .threads import start

_CLOSING_SECONDS = 5  # a checkpoint may be waiting


class GroupRequest(NamedTuple):
    prompt: list[int]
    logprob_tokens: int = 0  # the engine's log-probs are wanted for at least so many of a response's first
    drafts: Sequence[np.ndarray] = ()  # earlier responses to this prompt, for speculation
    row: bytes = b""  # pickled, for an environment


@dataclass
class _Response:
    """One that is being sampled. Each turn takes a request, or two if its first tokens want log-probs."""

    rollout: Rollout  # with the tokens of the requests that have ended
    place: int  # of its group
    name: str
    seed: int
    seeds: tuple[int, ...]
    logprob_tokens: int
    episode: Episode | None  # on the rank that answers its turns
    turn: int = 0
    turn_start: int = 0  # in the response
    repetition: Repetition = field(default_factory=Repetition)
    request: Request = field(init=False)

    def next_request(self, max_tokens: int, logprobs_are_free: bool) -> Request:
        """vLLM's noise depends on the seed and the position alone, so a turn goes on unchanged in another."""
        rollout, name, seed, seeds = self.rollout, self.name, self.seed, self.seeds
        done, prompt = len(rollout.response), rollout.prompt
        wants_logprobs = done < self.logprob_tokens
        end = min(max_tokens, self.logprob_tokens) if wants_logprobs and not logprobs_are_free else max_tokens
        if done:
            name, prompt = f"{name}-{done}", prompt + rollout.response
        if self.turn:
            seed, seeds = engine_seed(seed, self.turn), (*seeds, self.turn)
        self.request = Request(name, prompt, end - done, seed, seeds, [] if wants_logprobs else None)
        if self.episode:
            self.request.conversation, self.request.earlier = self.name, rollout.loss_mask.rfind(1) + 1
        return self.request

    def begin_turn(self, after: list[int]) -> None:
        self.rollout.extend(after, bytes(len(after)))
        self.turn, self.turn_start, self.repetition = self.turn + 1, len(self.rollout.response), Repetition()

    def loop_cut(self) -> int | None:
        """Counted from the start of the turn."""
        earlier = len(self.rollout.response) - self.turn_start
        return self.repetition.read(self.request.ids[len(self.repetition) - earlier :])


@dataclass
class SamplingLoop:
    engine: Engine
    stops: Stops
    ranks: Ranks
    responder: Responder | None = None  # without one, a rollout has one turn
    counts: dict[str, int] = field(default_factory=dict)  # of the last call: logged, summed over the ranks

    def __post_init__(self) -> None:
        self._replies = Replies(self.ranks, self.engine.width if self.responder else 1)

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
            own = range(before := sum(len(share) for share, _ in shares[:member]), before + len(own))
        groups = [
            self._group(asked, place, seed, settings.group_size, place in own)
            for place, asked in enumerate(requests)
        ]
        rollouts = [[response.rollout for response in group] for group in groups]
        unfinished = [settings.group_size] * len(groups)
        self.counts = {"loops_cut": 0} if settings.cut_loops else {}
        with self.engine.awake(settings, top_p, [(x.prompt, draft) for x in requests for draft in x.drafts]):
            try:
                for place in self._run(groups, settings):
                    unfinished[place] -= 1
                    if not unfinished[place] and place in own:
                        on_group(place - own.start, rollouts[place])
            except BaseException:
                self._abandon([response.episode for group in groups for response in group])
                raise
        # An engine's first rank reports them.
        self.counts = {} if self.ranks.rank % width else self.counts | self.engine.counts
        return rollouts[own.start : own.stop]

    def _abandon(self, episodes: list[Episode | None]) -> None:
        """An environment may hold a container or a process."""
        self._replies.drop()
        if responder := self.responder:
            wait([start(responder.close(episode)) for episode in episodes if episode], _CLOSING_SECONDS)

    def _group(self, asked: GroupRequest, place: int, seed: int, size: int, is_own: bool) -> list[_Response]:
        group = []
        for member in range(size):
            episode = Episode(asked.row, Dialogue()) if self.responder and is_own else None
            rollout = Rollout(asked.prompt, [], cut_off=True, dialogue=episode.dialogue if episode else None)
            number, seeds = place * size + member, (seed, place, member)
            group.append(
                _Response(rollout, place, f"{number:06}", seed + number, seeds, asked.logprob_tokens, episode)
            )
        return group

    def _run(self, groups: list[list[_Response]], settings: RolloutSettings) -> Iterator[int]:
        """Gives the place of a rollout's group as that rollout ends."""
        running: dict[str, _Response] = {}  # by their requests' names, as are those that wait for a reply
        waiting: dict[str, _Response] = {}

        def add(*responses: _Response) -> None:
            self.engine.add(
                [x.next_request(settings.max_tokens, self.engine.logprobs_are_free) for x in responses]
            )
            running.update({response.request.name: response for response in responses})

        for group in groups:
            add(*group)
        self._unread = 0  # about as many tokens as each response has gained since the last look for loops
        while running or waiting:
            progress.beat()
            for name, reply in self._replies.take(is_idle=not running).items() if waiting else ():
                response = waiting.pop(name)
                response.rollout.cut_off = reply.cut_off
                if reply.ids:
                    response.begin_turn(reply.ids)
                    add(response)
                else:
                    yield response.place
            for output in self._outputs(running, settings.cut_loops) if running else ():
                response = running[name := output.request_id]
                if not (reason := self._finish(response, output, settings.cut_loops)):
                    continue
                del running[name]
                room = settings.max_tokens - len(response.rollout.response)
                if reason == "length" and room and len(response.request.ids) == response.request.max_tokens:
                    add(response)  # the rest of the turn, without log-probs
                elif self.responder:
                    waiting[name] = response
                    self._replies.expect(name, self._ask(self.responder, response, room))
                else:
                    yield response.place

    def _ask(self, responder: Responder, response: _Response, room: int) -> Future[Reply] | None:
        if not response.episode:
            return None
        rollout, ids = response.rollout, response.rollout.response
        before, turn = rollout.prompt + ids[: response.turn_start], ids[response.turn_start :]
        return start(responder.answer(response.episode, before, turn, room, rollout.cut_off))

    def _outputs(self, running: dict[str, _Response], cuts_loops: bool) -> Iterator[Output]:
        """Steps the engine, and gives whatever may end a request."""
        outputs = self.engine.step()
        yield from self._worth_a_look(outputs)
        self._unread += len(outputs[0].new_token_ids) if outputs else 0
        if cuts_loops and self._unread >= STRIDE:
            self._unread = 0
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

    def _finish(self, response: _Response, output: Output, cuts_loops: bool) -> str | None:
        """Why its request has ended, if it has: "stop", "loop" or "length". The rollout takes its tokens."""
        request, rollout = response.request, response.rollout
        earlier = rollout.response[response.turn_start :]
        ids = earlier + request.ids[:]
        new = range(len(ids) - len(output.new_token_ids), len(ids))
        length, reason = next((n + 1 for n in new if self.stops.ended(ids[: n + 1])), None), "stop"
        if cuts_loops and (cut := response.loop_cut()) and not (length and length <= cut):
            length, reason = cut, "loop"
            self.counts["loops_cut"] += 1
        if length:
            self.engine.abort(request.name)
        elif output.finish_reason is None:
            return None
        elif (reason := str(output.finish_reason)) != "length":
            raise RunError(f"the engine gave up on a response ({reason})")
        rollout.extend(kept := ids[len(earlier) : length])  # a step may go past the end
        rollout.cut_off = reason != "stop"
        if request.logprobs is not None:
            more = torch.from_numpy(np.array(request.logprobs[: len(kept)], np.float32))
            known = rollout.engine_logprobs
            rollout.engine_logprobs = more if known is None else torch.cat([known, more])
        return reason


def engine_seed(*sources: int) -> int:
    """The loop adds to it, within an int64."""
    return int(np.random.SeedSequence(sources).generate_state(1, np.uint64)[0]) >> 2
