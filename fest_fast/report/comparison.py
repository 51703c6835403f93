"""Each run's accuracy against the first's: a paired bootstrap over problems."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ..evaluation.statistics import resampled_means
from .evaluations import Evaluation
from .runs import Run

# With another of these, a difference is not the models' alone. The number of samples moves only the noise.
_CONDITIONS = (
    *("temperature", "top_p", "max_tokens", "stop", "right_at"),
    *("system_prompt", "template", "template_options"),
)


@dataclass(frozen=True)
class Difference:
    problems: int
    mean: float
    interval: tuple[float, float] | None  # 95%; None if nothing varies, when resampling would claim certainty


@dataclass(frozen=True)
class Comparison:
    run: Run
    evaluation: Evaluation
    baseline: Evaluation  # the first run's

    def obstacle(self) -> str:
        """Why it can give no figure, if so."""
        ours, theirs, keys = self.evaluation, self.baseline, list(_CONDITIONS)
        if ours.grader != theirs.grader:  # one name has had two graders, and one grader two names
            keys.insert(0, "reward" if ours.reward != theirs.reward else "grader")
        pairs = ((key, getattr(ours, key), getattr(theirs, key)) for key in keys)
        if changed := [f"{key} {own!r}, not {other!r}" for key, own, other in pairs if own != other]:
            return f"it was evaluated with {', and '.join(changed)}"
        return "" if self.gains else "the evaluations share no problem under one benchmark's name"

    @cached_property
    def gains(self) -> dict[str, list[float]]:
        """By benchmark, the gain in accuracy on each problem that both have."""
        ours, theirs, gains = self.evaluation, self.baseline, {}
        for name, benchmark in theirs.benchmarks.items():
            after = ours.benchmarks[name].right if name in ours.benchmarks else {}
            # One division, so that equal gains are equal floats.
            gains[name] = [
                (after[problem] * theirs.samples - before * ours.samples) / (theirs.samples * ours.samples)
                for problem, before in benchmark.right.items()
                if problem in after
            ]
        return {name: values for name, values in gains.items() if values}

    @cached_property
    def mean(self) -> Difference:
        return _difference(list(self.gains.values()))

    def on(self, benchmark: str) -> Difference:
        return _difference([self.gains[benchmark]])

    def caveats(self) -> Iterator[str]:
        both = ours, theirs = self.evaluation, self.baseline
        if None not in (ours.step, theirs.step) and ours.step != theirs.step:
            yield f"step {ours.step} against step {theirs.step}"
        if ours.suite != theirs.suite:
            own, other = (sum(len(b.right) for b in each.benchmarks.values()) for each in both)
            yield f"not the same suite: {self.mean.problems:,} problems in common, of {own:,} and {other:,}"
        if ours.samples != theirs.samples:
            yield f"{ours.samples} samples a problem against {theirs.samples}"
        if any(each.benchmarks[name].ungraded for each in both for name in self.gains):
            yield "grading failed for some responses, which count as wrong"


class Comparisons(NamedTuple):
    made: list[Comparison]
    refused: dict[Run, str]  # with the reason


def compare(runs: Sequence[Run]) -> Comparisons:
    """The newest evaluations of each suite that both runs have, or else the newest comparable pair."""
    (first, *others), made, refused = runs, [], {}
    for run in others:
        newest = product(first.newest_by_suite().values(), run.newest_by_suite().values())
        pairs = [Comparison(run, evaluation, baseline) for baseline, evaluation in newest]
        pairs.sort(key=lambda each: (each.evaluation.step or 0, each.baseline.step or 0), reverse=True)
        usable = [each for each in pairs if not each.obstacle()]
        made += [each for each in usable if each.evaluation.suite == each.baseline.suite] or usable[:1]
        if not pairs:
            refused[run] = f"{first.name if run.evaluations else 'it'} has no finished evaluation"
        elif not usable:
            refused[run] = pairs[0].obstacle()
    return Comparisons(made, refused)


def _difference(gains: list[list[float]]) -> Difference:
    low, high = map(float, np.quantile(resampled_means(gains), [0.025, 0.975]))
    varies = any(len(set(values)) > 1 for values in gains)
    return Difference(sum(map(len, gains)), fmean(map(fmean, gains)), (low, high) if varies else None)
