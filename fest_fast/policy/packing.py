"""Lays sequences end to end, with no padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ..batch import Trace


@dataclass(frozen=True)
class MicroBatch:
    """S traces, with N input tokens and T response tokens in all."""

    traces: list[Trace]
    which: Tensor  # [S], their places among the traces that were packed
    input_ids: Tensor  # [N]
    positions: Tensor  # [N]
    input_bounds: Tensor  # [S + 1]
    scored: Tensor  # [T], the inputs whose next token is a response's
    targets: Tensor  # [T]
    response_bounds: Tensor  # [S + 1]

    @property
    def lengths(self) -> list[int]:
        return [len(trace) for trace in self.traces]

    def per_token(self, values: Tensor) -> Tensor:
        """[S] to [T]."""
        return values.repeat_interleave(self.response_bounds.diff(), output_size=len(self.targets))

    def per_trace(self, values: Tensor) -> Sequence[Tensor]:
        return values.split([len(trace.response) for trace in self.traces])


def micro_batches(traces: Sequence[Trace], capacity: int, device: torch.device) -> Iterator[MicroBatch]:
    for which in _first_fit([len(trace) for trace in traces], capacity):
        yield _pack([traces[index] for index in which], which, device)


def _first_fit(lengths: list[int], capacity: int) -> list[list[int]]:
    """Longest first. One that is over the capacity goes alone."""
    bins: list[list[int]] = []
    room: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        place = next((place for place, free in enumerate(room) if free >= lengths[index]), len(bins))
        if place == len(bins):
            bins.append([])
            room.append(capacity)
        bins[place].append(index)
        room[place] -= lengths[index]
    return bins


def _pack(traces: list[Trace], which: list[int], device: torch.device) -> MicroBatch:
    def tensor(*pieces: Sequence[int] | np.ndarray, dtype: type = np.int64) -> Tensor:
        values = torch.from_numpy(np.concatenate(pieces).astype(dtype))
        # From pinned memory the copy is queued, so the host packs the next batch while the GPU works.
        return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)

    ends = list(accumulate(map(len, traces)))
    return MicroBatch(
        traces,
        tensor(which),
        input_ids=tensor(*(trace.prompt + trace.response[:-1] for trace in traces)),
        positions=tensor(*(np.arange(len(trace)) for trace in traces)),
        input_bounds=tensor([0, *ends], dtype=np.int32),
        scored=tensor(*(np.arange(end - len(t.response), end) for t, end in zip(traces, ends, strict=True))),
        targets=tensor(*(trace.response for trace in traces)),
        response_bounds=tensor([0, *accumulate(len(trace.response) for trace in traces)]),
    )
