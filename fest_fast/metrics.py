"""A step's figures: gathered over micro-batches, updates and ranks, and summed up once."""

import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import torch

from .progress import progress

Function = TypeVar("Function", bound=Callable[..., Any])


class Tally:
    def __init__(self) -> None:
        self._shares: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._values: dict[str, list[float]] = defaultdict(list)
        self._lists: dict[str, list[float]] = defaultdict(list)
        self._counts: dict[str, list[int]] = defaultdict(list)

    def add_share(self, name: str, total: float, count: float) -> None:
        """Towards the sum of the totals over the sum of the counts."""
        self._shares[name].append((total, count))

    def add_values(self, name: str, values: list[float]) -> None:
        """Towards a mean, a least and a greatest value, and every 5% quantile."""
        self._values[name] += values

    def append(self, name: str, value: float) -> None:
        """Towards a list."""
        self._lists[name].append(value)

    def count(self, name: str, number: int) -> None:
        """Towards a sum."""
        self._counts[name].append(number)

    def merge(self, other: "Tally") -> None:
        for kind, entries in vars(other).items():
            for name, items in entries.items():
                vars(self)[kind][name] += items

    def names(self) -> set[str]:
        return {name for entries in vars(self).values() for name in entries}

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {**self._lists, **{name: sum(each) for name, each in self._counts.items()}}
        for name, shares in self._shares.items():
            total, count = map(sum, zip(*shares, strict=True))
            summary[name] = total / count if count else None
        for name, values in self._values.items():
            if values:
                summary |= {name: fmean(values), f"{name}_min": min(values), f"{name}_max": max(values)}
                summary[f"{name}_quantiles"] = np.quantile(values, np.linspace(0, 1, 21)).tolist()
        return summary


class Meter:
    """What the parts note during a step, and the time of each phase."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.restart()

    def restart(self) -> None:
        self.tally, self._start = Tally(), time.perf_counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self.values: dict[str, Any] = {}

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        progress.enter(phase)
        start = time.perf_counter()
        yield
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        self.seconds[phase] += time.perf_counter() - start

    def read(self, asleep_bytes: int = 0) -> dict[str, Any]:
        """And starts again. torch goes on counting a sleeping engine's memory, which the device has back."""
        metrics = self.values | self.tally.summary() | {"seconds": time.perf_counter() - self._start}
        metrics |= {f"seconds/{phase}": seconds for phase, seconds in self.seconds.items()}
        metrics["peak_memory_gib"] = peak_memory_gib(self._device, asleep_bytes)
        self.restart()
        return metrics


def timed(phase: str) -> Callable[[Function], Function]:
    """For a method of a part that has a `meter`."""

    def decorate(method: Any) -> Any:
        @wraps(method)
        def timed_method(part: Any, *arguments: Any, **keywords: Any) -> Any:
            with part.meter.timing(phase):
                return method(part, *arguments, **keywords)

        return timed_method

    return decorate


def peak_memory_gib(device: torch.device, asleep_bytes: int = 0) -> float:
    """On a GPU, torch's peak since the last call. On the CPU, the process's peak so far."""
    if device.type != "cuda":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    peak = torch.cuda.max_memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    return (peak - asleep_bytes) / 2**30
