"""Numbers gathered over micro-batches, updates and ranks, and summed up once a step."""

from collections import defaultdict
from statistics import fmean


class Tally:
    def __init__(self) -> None:
        self._shares: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._values: dict[str, list[float]] = defaultdict(list)

    def add_share(self, name: str, total: float, count: int) -> None:
        """Towards a mean over tokens."""
        self._shares[name].append((total, count))

    def add_values(self, name: str, values: list[float]) -> None:
        """Towards a mean, a least and a greatest value."""
        self._values[name] += values

    def merge(self, other: "Tally") -> None:
        for name, shares in other._shares.items():
            self._shares[name] += shares
        for name, values in other._values.items():
            self._values[name] += values

    def summary(self) -> dict[str, float | None]:
        summary: dict[str, float | None] = {}
        for name, shares in self._shares.items():
            total, count = map(sum, zip(*shares, strict=True))
            summary[name] = total / count if count else None
        for name, values in self._values.items():
            summary |= {name: fmean(values), f"{name}_min": min(values), f"{name}_max": max(values)}
        return summary
