"""Statistics over training seeds, which are too few for a bootstrap, and what a run had cost at each step."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from math import inf, sqrt
from statistics import fmean, stdev, variance
from typing import Any

import mpmath  # type: ignore[import-untyped]

from ..errors import InputError
from ..run.migrations import estimated_tokens


def mean_and_margin(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval is the mean, plus or minus the margin. One value's is infinite."""
    count = len(values)
    return fmean(values), _critical_value(count - 1) * stdev(values) / sqrt(count) if count > 1 else inf


def difference(a: Sequence[float], b: Sequence[float]) -> tuple[float, float]:
    """The mean and margin of `a` less `b`, which have the same seeds in the same order."""
    return mean_and_margin([ours - theirs for ours, theirs in zip(a, b, strict=True)])


def unpaired_difference(a: Sequence[float], b: Sequence[float]) -> tuple[float, float]:
    """By Welch's method, for seeds that do not match."""
    gap = fmean(a) - fmean(b)
    if min(len(a), len(b)) < 2:
        return gap, inf
    ours, theirs = (variance(values) / len(values) for values in (a, b))
    if not ours + theirs:
        return gap, 0
    freedom = (ours + theirs) ** 2 / (ours**2 / (len(a) - 1) + theirs**2 / (len(b) - 1))
    return gap, _critical_value(freedom) * sqrt(ours + theirs)


def costs(
    lines: Iterable[Mapping[str, Any]], axis: str, settings: Mapping[str, Any] = {}
) -> dict[int, float]:
    """By step, what a run had spent at its end, from the step before its first line of metrics on.

    `axis` is "steps", "tokens" or "hours", which leave out evaluations.
    `settings`, by dotted key, are for lines that lack `tokens`.
    """
    spent: dict[int, float] = {}
    for line in lines:
        step = line["step"]
        before = spent[next(reversed(spent))] if spent else 0
        spent = spent or {step - 1: step - 1 if axis == "steps" else 0}
        spent[step] = step if axis == "steps" else before + _cost(line, axis, settings)
    return spent or {0: 0}


def value_at(curve: Sequence[tuple[float, float]], cost: float) -> float | None:
    """On the straight lines between its (cost, value) points, which are in order. None beyond its ends."""
    if not curve or not curve[0][0] <= cost <= curve[-1][0]:
        return None
    place = bisect_left(curve, cost, key=lambda point: point[0])
    (start, low), (end, high) = curve[place - 1], curve[place]
    return high if cost == end else low + (high - low) * (cost - start) / (end - start)


def _cost(line: Mapping[str, Any], axis: str, settings: Mapping[str, Any]) -> float:
    try:
        if axis == "hours":
            return (line["seconds"] - line.get("seconds/eval", 0)) / 3600
        if "tokens" in line or not line.keys() & {"problems/length", "demos/length"}:
            return float(line["tokens"])
        return estimated_tokens(line, settings)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"the metrics of step {line['step']} do not tell its {axis}") from None


@cache
def _critical_value(freedom: float) -> float:
    def excess(t: float) -> float:
        return mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True) - 0.05

    return float(mpmath.findroot(excess, (1, 13), solver="bisect"))
