"""Lays sequences end to end, with no padding, and with a prompt that several share only once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor

from ..records import Trace

_SHARED_KEYS_PER_TOKEN = 8  # a shared prompt's keys and values are copied for each response, and take room


@dataclass(frozen=True, eq=False)
class MicroBatch:
    """S traces, with N input tokens and T tokens inside their loss masks.

    The first trace of each prompt holds it. The others begin at its last token, and attend to the first's
    keys before their own.
    """

    traces: list[Trace]
    lengths: list[int]  # of each trace's inputs
    seen: list[np.ndarray]  # the inputs that each trace attends to
    which: Tensor  # [S], their places among the traces that were packed
    input_ids: Tensor  # [N]
    positions: Tensor  # [N]
    input_bounds: Tensor  # [S + 1]
    keys: Tensor | None  # `seen`, end to end; None if nothing is shared
    key_bounds: Tensor  # [S + 1]
    scored: Tensor  # [T], the inputs whose next token is inside a mask
    targets: Tensor  # [T]
    token_counts: Tensor  # [S]

    @property
    def key_lengths(self) -> list[int]:
        return [len(trace) for trace in self.traces]


def micro_batches(
    traces: Sequence[Trace],
    capacity: int,
    device: torch.device,
    bundles: list[list[int]] | None = None,
    padded: bool = False,
) -> Iterator[MicroBatch]:
    """Each bundle of places stays together if it fits. By default a bundle is the traces of one prompt.

    With `padded`, the capacity is for the traces as `side_by_side` lays them.
    """
    if padded:
        pieces = [[place] for place in range(len(traces))] if bundles is None else bundles
        for which in _padded_to_fit(traces, pieces, capacity):
            yield _pack([traces[place] for place in which], which, device)
        return
    if bundles is None:
        by_prompt = defaultdict(list)
        for place, trace in enumerate(traces):
            by_prompt[_prompt_key(trace)].append(place)
        bundles = list(by_prompt.values())
    pieces = [piece for bundle in bundles for piece in _cut_to_fit(traces, bundle, capacity)]
    for chosen in _first_fit([size_of([traces[place] for place in piece]) for piece in pieces], capacity):
        which = sorted(chain.from_iterable(pieces[index] for index in chosen))
        yield _pack([traces[place] for place in which], which, device)


def side_by_side(batch: MicroBatch) -> tuple[Tensor, Tensor]:
    """A row of ids for each trace, padded on the right, and the places of the scored inputs in all rows."""
    width, device = max(batch.key_lengths), batch.input_ids.device
    rows = np.stack([np.pad(seen, (0, width - len(seen)), "edge") for seen in batch.seen])
    scored = [row * width + _scored_inputs(trace) for row, trace in enumerate(batch.traces)]
    return batch.input_ids[on_device(rows, device, np.int64)], joined(scored, device)


def unpadded(batch: MicroBatch) -> Tensor:
    """The places of each trace's inputs in the rows of `side_by_side`, end to end."""
    width = max(batch.key_lengths)
    return joined([row * width + np.arange(n) for row, n in enumerate(batch.key_lengths)], batch.which.device)


def size_of(traces: Sequence[Trace], padded: bool = False) -> int:
    """How much of a micro-batch they take together, in tokens."""
    if padded:
        return len(traces) * max(map(len, traces))
    one_of_each_prompt = {_prompt_key(trace): trace for trace in traces}.values()
    return sum(map(_room_beside_prompt, traces)) + sum(map(_room_of_prompt, one_of_each_prompt))


def on_device(values: Sequence[float] | np.ndarray, device: torch.device, dtype: type = np.float32) -> Tensor:
    """From pinned memory the copy is queued, so the host goes on while the GPU works."""
    tensor = torch.from_numpy(np.asarray(values, dtype))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def joined(indices: Sequence[np.ndarray], device: torch.device) -> Tensor:
    return on_device(np.concatenate(indices), device, np.int64)


def _prompt_key(trace: Trace) -> bytes:
    return trace.ids[: len(trace.prompt)].tobytes()


def _scored_inputs(trace: Trace) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(trace.loss_mask, bool)) - 1


def _room_beside_prompt(trace: Trace) -> int:
    return len(trace) - _room_of_prompt(trace)


def _room_of_prompt(trace: Trace) -> int:
    """What is saved each time that it is shared."""
    return len(trace.prompt) - 1 - len(trace.prompt) // _SHARED_KEYS_PER_TOKEN


def _cut_to_fit(traces: Sequence[Trace], bundle: list[int], capacity: int) -> list[list[int]]:
    if size_of([traces[place] for place in bundle]) <= capacity:
        return [bundle]
    room = capacity - _room_of_prompt(traces[bundle[0]])
    pieces = _first_fit([_room_beside_prompt(traces[place]) for place in bundle], room)
    return [[bundle[index] for index in piece] for piece in pieces]


def _padded_to_fit(traces: Sequence[Trace], bundles: list[list[int]], capacity: int) -> list[list[int]]:
    """Longest first, for the least padding. A bundle that is over the capacity comes apart."""

    def fits(places: list[int]) -> bool:
        return size_of([traces[place] for place in places], padded=True) <= capacity

    pieces = [piece for each in bundles for piece in ([each] if fits(each) else [[place] for place in each])]
    bins: list[list[int]] = []
    for piece in sorted(pieces, key=lambda piece: -max(len(traces[place]) for place in piece)):
        if not bins or not fits(bins[-1] + piece):
            bins.append([])
        bins[-1] += piece
    return [sorted(places) for places in bins]


def _first_fit(sizes: list[int], capacity: int) -> list[list[int]]:
    """Largest first. One that is over the capacity goes alone."""
    bins: list[list[int]] = []
    room: list[int] = []
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        place = next((place for place, free in enumerate(room) if free >= sizes[index]), len(bins))
        if place == len(bins):
            bins.append([])
            room.append(capacity)
        bins[place].append(index)
        room[place] -= sizes[index]
    return bins


def _pack(traces: list[Trace], which: list[int], device: torch.device) -> MicroBatch:
    prompt_starts: dict[bytes, int] = {}
    inputs, positions, seen, scored, targets, start = [], [], [], [], [], 0
    for trace in traces:
        prompt_start = prompt_starts.setdefault(_prompt_key(trace), start)
        shared = 0 if prompt_start == start else len(trace.prompt) - 1
        ids, own_scored, end = np.asarray(trace.ids), _scored_inputs(trace), start + len(trace) - shared
        inputs.append(ids[shared:-1])
        positions.append(np.arange(shared, len(trace)))
        seen.append(np.r_[prompt_start : prompt_start + shared, start:end])
        scored.append(seen[-1][own_scored])
        targets.append(ids[own_scored + 1])
        start = end
    lengths = [len(each) for each in inputs]
    return MicroBatch(
        traces,
        lengths,
        seen,
        on_device(which, device, np.int64),
        input_ids=joined(inputs, device),
        positions=joined(positions, device),
        input_bounds=on_device([0, *accumulate(lengths)], device, np.int32),
        keys=joined(seen, device) if sum(lengths) < sum(map(len, traces)) else None,
        key_bounds=on_device([0, *accumulate(map(len, traces))], device, np.int32),
        scored=joined(scored, device),
        targets=joined(targets, device),
        token_counts=on_device([trace.token_count for trace in traces], device, np.int64),
    )
