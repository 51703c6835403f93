"""Maps values to places in a drawing, and chooses round ticks."""

from collections.abc import Collection
from dataclasses import dataclass
from math import ceil, floor, log10

_MOST_GAPS = 5


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    log: bool = False

    def place(self, value: float, start: float, end: float) -> float:
        low, high, value = map(log10 if self.log else float, (self.low, self.high, value))
        return round(start + (end - start) * (value - low) / (high - low), 1)


def linear_axis(values: Collection[float]) -> Axis:
    low, high = min(values), max(values)
    if high - low <= 1e-4 * abs(high):  # a constant, or too near one for its ticks' labels to differ
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if high else (0, 1)
    gap = _round_gap(high - low)
    # The slack keeps 0.6 / 0.2, which is not quite 3, from costing a whole gap.
    ticks = [n * gap for n in range(floor(low / gap + 1e-9), ceil(high / gap - 1e-9) + 1)]
    return Axis(ticks[0], ticks[-1], ticks)


def log_axis(values: Collection[float]) -> Axis:
    low, high = min(values) / 1.001, max(values) * 1.001
    first, last = floor(log10(low)), ceil(log10(high))
    stride = ceil((last - first) / _MOST_GAPS)
    multiples = (1, 2, 5) if high / low < 30 else (1,)
    ticks = [m * 10.0**power for power in range(first, last + stride, stride) for m in multiples]
    low, high = max(tick for tick in ticks if tick <= low), min(tick for tick in ticks if tick >= high)
    return Axis(low, high, [tick for tick in ticks if low <= tick <= high], log=True)


def cost_axis(last: float, is_whole: bool) -> Axis:
    last = last or 1
    gap = ceil(_round_gap(last / 1.2)) if is_whole else _round_gap(last / 1.2)
    return Axis(0, last, [n * gap for n in range(floor(last / gap + 1e-9) + 1)])


def _round_gap(span: float) -> float:
    unit = 10.0 ** floor(log10(span / _MOST_GAPS))
    return next(m * unit for m in (1, 2, 5, 10, 20) if m * unit * _MOST_GAPS >= span)
