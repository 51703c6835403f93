"""The first half of a step: a group for each prompt, sampled and graded by one rank and known to all."""

from array import array
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, chain, islice
from typing import NamedTuple

import numpy as np
import torch

from ..data.streams import Stream
from ..distributed.signals import Stop
from ..errors import RunError
from ..metrics import Meter, timed
from ..recipe.schema import Recipe
from ..records import (
    PROBE_TOKENS,
    Dialogue,
    Group,
    Prompt,
    Rollout,
    Sampled,
    Verdict,
    environment_failures,
    reward_metrics,
    rollouts_of,
)
from ..verifier.advice import environment_failure, failures
from .grading import Grading
from .history import History
from .loop import GroupRequest, SamplingLoop, engine_seed

_RESAMPLING = 2  # keeps these seeds apart from an evaluation's


class _Outline(NamedTuple):
    """What other ranks are told of a rollout, beside its ids and log-probs."""

    length: int
    cut_off: bool
    mask: bytes = b""
    dialogue: Dialogue | None = None

    @classmethod
    def of(cls, x: Rollout) -> "_Outline":
        turns = (x.response_mask, replace(x.dialogue, environment=b"")) if x.dialogue else ()
        return cls(len(x.response), x.cut_off, *turns)


@dataclass
class Sampler:
    recipe: Recipe
    stop: Stop
    meter: Meter
    loop: SamplingLoop
    grading: Grading
    history: History
    replacements: Stream  # for tied problems
    samples_demo_prompts: bool
    _ungraded: list[list[Group]] = field(default_factory=list)  # by the rank that is grading them

    def __post_init__(self) -> None:
        self.settings, self.seed, self.ranks = self.recipe.rollout, self.recipe.seed, self.loop.ranks
        self._needs_logprobs = bool(self.recipe.loss.importance_cap)  # of every token, not only the probe's

    def sample(self, step: int, prompts: dict[str, list[Prompt]]) -> Sampled:
        """Both streams in one call of the engine. Grading has begun, and `grade` must follow."""
        problems, demos = prompts["problems"], prompts["demos"]
        asked, unasked = (problems + demos, []) if self.samples_demo_prompts else (problems, demos)
        groups = self._sample(asked, engine_seed(self.seed, step, self.ranks.rank), probe=True)
        groups += [Group(prompt, []) for prompt in unasked]
        self.meter.tally.count("tokens", sum(prompt.demo.token_count for prompt in demos if prompt.demo))
        return {"problems": groups[: len(problems)], "demos": groups[len(problems) :]}

    def grade(self, step: int, groups: Sampled) -> Sampled:
        """With `resample`, new problems then take the places of those whose rewards are all equal."""
        verdicts = self._finish_grading([])
        problems, seen = list(groups["problems"]), list(groups["problems"])
        for attempt in range(self.settings.resample):
            if tied := [place for place, group in enumerate(problems) if group.tied]:
                prompts = self.replacements.at(step)[len(seen) - len(problems) :][: len(tied)]
                seed = engine_seed(self.seed, step, self.ranks.rank, _RESAMPLING + attempt)
                seen += self._sample(prompts, seed, probe=False)
                verdicts = self._finish_grading(verdicts)
                for place, group in zip(tied, seen[-len(tied) :], strict=True):
                    problems[place] = group
        if self.settings.resample:  # the reward of the groups that are kept would hide all progress
            self.meter.values |= reward_metrics(groups["problems"])
            self.meter.values["problems/resampled"] = len(seen) - len(problems)
            graders = [verdict.decided_by for verdict in verdicts]
            for failure in ("timeout", "error"):  # a group that fails as a whole is tied, and so replaced
                self.meter.values[f"verifier/{failure}"] = graders.count(failure)
            if self.loop.responder:
                self.meter.values["problems/environment_failures"] = environment_failures(rollouts_of(seen))
        return {"problems": problems, "demos": groups["demos"]}

    def remember(self, groups: Sampled) -> None:
        """Once the step is made, since a checkpoint holds this."""
        self.history.note(groups["problems"], as_drafts=False)
        self.history.note(groups["demos"], as_drafts=bool(self.settings.speculation))

    @timed("sample")
    def _sample(self, prompts: list[Prompt], seed: int, probe: bool) -> list[Group]:
        shares = self.ranks.balance(self.history.expected_tokens(prompts))
        mine = [prompts[place] for place in shares[self.ranks.rank]]
        own = self.stop.unless_asked(partial(self._sample_own, mine, seed, probe))
        for counts in self.ranks.gather(self.loop.counts):
            for name, count in counts.items():
                self.meter.tally.count(name, count)
        self._ungraded = self._exchange(own, [[prompts[place] for place in share] for share in shares])
        by_place = dict(zip(chain(*shares), chain(*self._ungraded), strict=True))
        rollouts = rollouts_of(list(by_place.values()))
        self.meter.tally.count("tokens", sum(rollout.token_count for rollout in rollouts))
        if self.loop.responder:
            seconds = sum(rollout.dialogue.seconds for rollout in rollouts if rollout.dialogue)
            self.meter.values["tool_seconds"] = self.meter.values.get("tool_seconds", 0) + seconds
        return [by_place[place] for place in range(len(prompts))]

    def _sample_own(self, prompts: list[Prompt], seed: int, probe: bool) -> list[Group]:
        """With `probe`, the first group is the one by which this rank checks its engine."""
        logprob_tokens = self.settings.max_tokens if self._needs_logprobs else 0
        requests = [GroupRequest(x.ids, logprob_tokens, self.history.drafts(x), x.row) for x in prompts]
        if probe and requests:
            requests[0] = requests[0]._replace(logprob_tokens=logprob_tokens or PROBE_TOKENS)

        def group(place: int, rollouts: list[Rollout]) -> Group:
            return Group(prompts[place], rollouts, is_probe=probe and not place)

        sampled = self.loop.sample(
            requests, seed, self.settings, on_group=lambda *ended: self.grading.add(group(*ended))
        )
        return [group(*each) for each in enumerate(sampled)]

    def _exchange(self, own: list[Group], prompts: list[list[Prompt]]) -> list[list[Group]]:
        """Each rank's groups. The ids travel as tensors."""
        if self.ranks.count == 1:
            return [own]
        rollouts, ids = rollouts_of(own), array("i")
        for rollout in rollouts:
            ids.fromlist(rollout.response)
        logprobs = [x.engine_logprobs.numpy() for x in rollouts if x.engine_logprobs is not None]
        sent = np.concatenate(logprobs) if logprobs and self._needs_logprobs else np.empty(0, np.float32)
        outlines = self.ranks.gather(list(map(_Outline.of, rollouts)))
        received = zip(prompts, outlines, *map(self.ranks.gather_array, (np.asarray(ids), sent)), strict=True)
        return [
            own if rank == self.ranks.rank else self._unpacked(*each) for rank, each in enumerate(received)
        ]

    def _unpacked(
        self, prompts: list[Prompt], outlines: list[_Outline], ids: np.ndarray, logprobs: np.ndarray
    ) -> list[Group]:
        responses = np.split(ids, list(accumulate(x.length for x in outlines)))
        scores = np.split(logprobs, list(accumulate(x.length - x.mask.count(0) for x in outlines)))
        pieces = zip(outlines, responses, scores, strict=False)

        def rollout(prompt: Prompt, outline: _Outline, response: np.ndarray, values: np.ndarray) -> Rollout:
            given = torch.from_numpy(values) if self._needs_logprobs else None
            return Rollout(
                prompt.ids, response.tolist(), outline.mask,
                cut_off=outline.cut_off, engine_logprobs=given, dialogue=outline.dialogue,
            )  # fmt: skip

        size = self.settings.group_size
        return [Group(p, [rollout(p, *each) for each in islice(pieces, size)]) for p in prompts]

    @timed("grade")
    def _finish_grading(self, earlier: list[Verdict]) -> list[Verdict]:
        """All of the step's verdicts so far. They are judged together, since a round may be of one prompt."""
        self.stop.unless_asked(self.grading.wait)
        shares = [rollouts_of(groups) for groups in self._ungraded]
        graded = self.ranks.gather([(rollout.text, rollout.verdict) for rollout in shares[self.ranks.rank]])
        for rollout, (text, verdict) in zip(chain(*shares), chain(*graded), strict=True):
            rollout.text, rollout.verdict = text, verdict
        # Failures count as wrong answers, so a broken grader would otherwise train on zeros for days.
        verdicts = earlier + [verdict for _, verdict in chain(*graded)]
        if message := environment_failure(verdicts, 0.5):
            self.ranks.leave_together(RunError(message))
        count, reason = failures(verdicts)
        if 2 * count > len(verdicts):
            message = f"grading failed for {count} of {len(verdicts)} responses, most often with: {reason}"
            self.ranks.leave_together(RunError(message))
        return verdicts
