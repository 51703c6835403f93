"""The first half of a step: a group for each prompt, sampled and graded by one rank and known to all."""

from array import array
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

import numpy as np
import torch

from ..data.streams import Stream
from ..distributed.signals import Stop
from ..errors import RunError
from ..metrics import Meter, timed
from ..recipe.schema import Recipe
from ..records import PROBE_TOKENS, Group, Prompt, Rollout, Sampled, reward_metrics, rollouts_of
from ..verifier.advice import failures
from .grading import Grading
from .history import History
from .loop import GroupRequest, SamplingLoop, engine_seed

_RESAMPLING = 2  # keeps these seeds apart from an evaluation's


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
        self._finish_grading()
        problems, seen = list(groups["problems"]), list(groups["problems"])
        for attempt in range(self.settings.resample):
            if tied := [place for place, group in enumerate(problems) if group.tied]:
                prompts = self.replacements.at(step)[len(seen) - len(problems) :][: len(tied)]
                seed = engine_seed(self.seed, step, self.ranks.rank, _RESAMPLING + attempt)
                seen += self._sample(prompts, seed, probe=False)
                self._finish_grading()
                for place, group in zip(tied, seen[-len(tied) :], strict=True):
                    problems[place] = group
        if self.settings.resample:  # the reward of the groups that are kept would hide all progress
            self.meter.values |= reward_metrics(groups["problems"])
            self.meter.values["problems/resampled"] = len(seen) - len(problems)
            graders = [rollout.verdict.decided_by for rollout in rollouts_of(seen + groups["demos"])]
            for failure in ("timeout", "error"):  # a group that fails as a whole is tied, and so replaced
                self.meter.values[f"verifier/{failure}"] = graders.count(failure)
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
        self.meter.tally.count("tokens", sum(x.token_count for x in rollouts_of(list(by_place.values()))))
        return [by_place[place] for place in range(len(prompts))]

    def _sample_own(self, prompts: list[Prompt], seed: int, probe: bool) -> list[Group]:
        """With `probe`, the first group is the one by which this rank checks its engine."""
        logprob_tokens = self.settings.max_tokens if self._needs_logprobs else 0
        requests = [GroupRequest(x.ids, logprob_tokens, self.history.drafts(x)) for x in prompts]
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
        sent = (
            np.array([len(rollout.response) for rollout in rollouts], np.int64),
            np.asarray(ids),
            np.concatenate(logprobs) if logprobs and self._needs_logprobs else np.empty(0, np.float32),
        )
        received = zip(prompts, *map(self.ranks.gather_array, sent), strict=True)
        return [
            own if rank == self.ranks.rank else self._unpacked(*each) for rank, each in enumerate(received)
        ]

    def _unpacked(
        self, prompts: list[Prompt], lengths: np.ndarray, ids: np.ndarray, logprobs: np.ndarray
    ) -> list[Group]:
        pieces = zip(*(np.split(values, lengths.cumsum())[:-1] for values in (ids, logprobs)), strict=True)

        def rollout(prompt: Prompt, response: list[int], values: np.ndarray) -> Rollout:
            given = torch.from_numpy(values) if self._needs_logprobs else None
            cut_off = not self.loop.stops.ended(response)
            return Rollout(prompt.ids, response, cut_off=cut_off, engine_logprobs=given)

        size = self.settings.group_size
        return [Group(p, [rollout(p, x.tolist(), y) for x, y in islice(pieces, size)]) for p in prompts]

    @timed("grade")
    def _finish_grading(self) -> None:
        self.stop.unless_asked(self.grading.wait)
        shares = [rollouts_of(groups) for groups in self._ungraded]
        graded = self.ranks.gather([(rollout.text, rollout.verdict) for rollout in shares[self.ranks.rank]])
        for rollout, (text, verdict) in zip(chain(*shares), chain(*graded), strict=True):
            rollout.text, rollout.verdict = text, verdict
        # Failures count as wrong answers, so a broken grader would otherwise train on zeros for days.
        verdicts = [verdict for _, verdict in chain(*graded)]
        count, reason = failures(verdicts)
        if 2 * count > len(verdicts):
            message = f"grading failed for {count} of {len(verdicts)} responses, most often with: {reason}"
            self.ranks.leave_together(RunError(message))
