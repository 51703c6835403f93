"""Each run's accuracy against the first's: a paired bootstrap over problems."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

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
    baseline: Evaluation
    benchmarks: dict[str, Difference]
    mean: Difference
    caveats: list[str]


@dataclass(frozen=True)
class Comparisons:
    made: list[Comparison] = field(default_factory=list)
    refused: dict[Run, str] = field(default_factory=dict)  # with the reason

    def by_baseline(self) -> list[list[Comparison]]:
        suites = dict.fromkeys(each.baseline.suite for each in self.made)
        return [[each for each in self.made if each.baseline.suite == suite] for suite in suites]


def compare(runs: Sequence[Run]) -> Comparisons:
    """The newest evaluations of each suite that both runs have, or else the newest comparable pair."""
    comparisons, (first, *others) = Comparisons(), runs
    for run in others:
        pairs = [(a, b) for a in first.newest_by_suite().values() for b in run.newest_by_suite().values()]
        pairs.sort(key=lambda pair: (pair[1].step or 0, pair[0].step or 0), reverse=True)
        usable = [pair for pair in pairs if not _obstacle(*pair)]
        chosen = [(a, b) for a, b in usable if a.suite == b.suite] or usable[:1]
        comparisons.made.extend(_comparison(run, *pair) for pair in chosen)
        if not pairs:
            comparisons.refused[run] = f"{first.name if run.evaluations else 'it'} has no finished evaluation"
        elif not chosen:
            comparisons.refused[run] = _obstacle(*pairs[0])
    return comparisons


def _obstacle(baseline: Evaluation, other: Evaluation) -> str:
    # One name has had two graders, and one grader two names.
    grading = ("reward" if other.reward != baseline.reward else "grader",) * (other.grader != baseline.grader)
    changed = [
        f"{key} {getattr(other, key)!r}, not {getattr(baseline, key)!r}"
        for key in (*grading, *_CONDITIONS)
        if getattr(other, key) != getattr(baseline, key)
    ]
    if changed:
        return f"it was evaluated with {', and '.join(changed)}"
    return "" if _gains(baseline, other) else "the evaluations share no problem under one benchmark's name"


def _gains(baseline: Evaluation, other: Evaluation) -> dict[str, list[float]]:
    """By benchmark, the gain in accuracy on each problem that both have."""
    gains = {}
    for name, benchmark in baseline.benchmarks.items():
        after = other.benchmarks[name].right if name in other.benchmarks else {}
        # One division, so that equal gains are equal floats.
        gains[name] = [
            (after[problem] * baseline.samples - before * other.samples) / (baseline.samples * other.samples)
            for problem, before in benchmark.right.items()
            if problem in after
        ]
    return {name: values for name, values in gains.items() if values}


def _comparison(run: Run, baseline: Evaluation, other: Evaluation) -> Comparison:
    gains = _gains(baseline, other)
    mean, caveats = _difference(list(gains.values())), []
    if None not in (baseline.step, other.step) and baseline.step != other.step:
        caveats.append(f"step {other.step} against step {baseline.step}")
    if baseline.suite != other.suite:
        mine, theirs = (sum(len(b.right) for b in each.benchmarks.values()) for each in (other, baseline))
        caveats.append(
            f"not the same suite: {mean.problems:,} problems in common, of {mine:,} and {theirs:,}"
        )
    if baseline.samples != other.samples:
        caveats.append(f"{other.samples} samples a problem against {baseline.samples}")
    if any(each.benchmarks[name].ungraded for each in (baseline, other) for name in gains):
        caveats.append("grading failed for some responses, which count as wrong")
    benchmarks = {name: _difference([values]) for name, values in gains.items()}
    return Comparison(run, other, baseline, benchmarks, mean, caveats)


def _difference(gains: list[list[float]]) -> Difference:
    low, high = map(float, np.quantile(resampled_means(gains), [0.025, 0.975]))
    varies = any(len(set(values)) > 1 for values in gains)
    return Difference(sum(map(len, gains)), fmean(map(fmean, gains)), (low, high) if varies else None)
