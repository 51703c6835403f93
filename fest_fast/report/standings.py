"""A group's accuracy on one suite, at one cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor
from statistics import fmean, median_low
from typing import NamedTuple

from ..evaluation.statistics import interval
from .evaluations import Evaluation, have_other_rewards
from .groups import SeedGroup
from .runs import Run
from .seeds import mean_and_margin, value_at


class Estimate(NamedTuple):
    mean: float
    interval: tuple[float, float] | None  # 95%; None if nothing varies, when it would claim certainty
    over: str  # "problems", "seeds" or "paired seeds"

    @classmethod
    def over_seeds(cls, mean: float, margin: float, over: str = "seeds") -> "Estimate":
        return cls(mean, (mean - margin, mean + margin) if margin > 1e-9 else None, over)

    @property
    def sign(self) -> int:
        """0 unless the whole interval is on one side."""
        low, high = self.interval or (0, 0)
        return (low > 0) - (high < 0)


class Reading(NamedTuple):
    """A run's accuracy, `share` of the way from one of its evaluations to the next."""

    before: Evaluation
    after: Evaluation
    share: float

    def scores(self, benchmark: str) -> dict[str, float]:
        start, end = (each.benchmarks[benchmark].right for each in (self.before, self.after))
        return {
            key: (n + self.share * (end.get(key, n) - n)) / self.before.samples for key, n in start.items()
        }


@dataclass(frozen=True, eq=False)
class Standing:
    group: SeedGroup
    cost: float | None  # None for an evaluation by itself
    readings: dict[Run, Reading]

    @property
    def evaluation(self) -> Evaluation:
        """For the suite's conditions."""
        return next(iter(self.readings.values())).before

    @property
    def evaluations(self) -> list[Evaluation]:
        return [each for reading in self.readings.values() for each in (reading.before, reading.after)]

    @cached_property
    def scores(self) -> dict[str, dict[str, list[float]]]:
        """By benchmark and problem, each seed's share of right samples."""
        each = {name: [x.scores(name) for x in self.readings.values()] for name in self.evaluation.benchmarks}
        return {name: {key: [x[key] for x in seeds] for key in seeds[0]} for name, seeds in each.items()}

    def accuracy(self, benchmark: str | None = None) -> Estimate:
        """By default, the unweighted mean of the benchmarks."""
        scores = [list(x.values()) for name, x in self.scores.items() if benchmark in (None, name)]
        if len(means := by_seed(scores)) > 1:
            mean, ends, over = Estimate.over_seeds(*mean_and_margin(means))
            return Estimate(mean, ends and (max(ends[0], 0), min(ends[1], 1)), over)
        return Estimate(means[0], interval([[x for (x,) in problems] for problems in scores]), "problems")

    def caveats(self) -> Iterator[str]:
        if absent := [run.name for run in self.group.runs if run not in self.readings]:
            yield f"without {', '.join(absent)}: not evaluated there"
        if any(each.share for each in self.readings.values()):
            yield "interpolated between evaluations"
        yield from dict.fromkeys(caveat for run in self.readings for caveat in run.cost_caveats)
        for run, reading in self.readings.items():
            if run.trained and not reading.before.has_rope(run.settings.get("model.rope_theta")):
                yield f"{run.name} was evaluated with another rope_theta, {reading.before.rope_theta}"
        if have_other_rewards(used := self.evaluations):
            yield "the reward's code differs among its evaluations"
        for key, what in {"ungraded": "grading", "environment_failed": "the environment"}.items():
            if any(getattr(benchmark, key) for each in used for benchmark in each.benchmarks.values()):
                yield f"{what} failed for some responses, which count as wrong"


def by_seed(scores: Sequence[Sequence[Sequence[float]]]) -> list[float]:
    """From scores by benchmark, problem and seed, each seed's unweighted mean of the benchmarks."""
    means = [list(map(fmean, zip(*problems, strict=True))) for problems in scores]
    return list(map(fmean, zip(*means, strict=True)))


def standings(group: SeedGroup, cost: float | None = None) -> list[Standing]:
    """One for each suite that was evaluated around that cost; by default, where the group has got to."""
    found = []
    for suite in dict.fromkeys(each.suite for run in group.runs for each in run.evaluations):
        curves = {run: curve for run in group.runs if (curve := run.evaluations_by_step(suite))}
        if not curves:
            continue
        # So that a seed which has only begun, or which failed, does not hold the others back.
        step = median_low(map(max, curves.values()))
        spent = {run: run.cost(step) for run, curve in curves.items() if max(curve) >= step}
        at, asked = (min(spent.values()), spent) if cost is None else (cost, dict.fromkeys(curves, cost))
        readings = {run: x for run, own in asked.items() if (x := _reading(run, curves[run], own))}
        found += [Standing(group, at if group.trained else None, readings)] if readings else []
    return sorted(found, key=lambda each: -(each.cost or 0))


def _reading(run: Run, curve: dict[int, Evaluation], cost: float) -> Reading | None:
    place = value_at([(run.cost(step), n) for n, step in enumerate(curve)], cost) if run.trained else 0
    each = list(curve.values())
    return None if place is None else Reading(each[floor(place)], each[ceil(place)], place % 1)
