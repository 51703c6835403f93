"""Times several pieces of work in turn, so that a drifting clock rate treats them alike."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch

Key = TypeVar("Key")


def default_device() -> torch.device:
    return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Wall time, the host's share included, as a trainer would feel it."""
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def interleaved(
    works: Mapping[Key, Callable[[], object]], rounds: int, device: torch.device
) -> dict[Key, list[float]]:
    """The works must be warm. Each round starts one place further on."""
    keys, times = list(works), {key: list[float]() for key in works}
    for start in range(rounds):
        for index in range(start, start + len(keys)):
            key = keys[index % len(keys)]
            times[key].append(seconds(works[key], device))
    return times
