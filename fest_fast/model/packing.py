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
    """S traces, with N input tokens and T response tokens in all.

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
    scored: Tensor  # [T], the inputs whose next token is a response's
    targets: Tensor  # [T]
    response_lengths: Tensor  # [S]

    @property
    def key_lengths(self) -> list[int]:
        return [len(trace) for trace in self.traces]

    @property
    def response_bounds(self) -> list[int]:
        return [0, *accumulate(len(trace.response) for trace in self.traces)]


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
            by_prompt[tuple(trace.prompt)].append(place)
        bundles = list(by_prompt.values())
    pieces = [piece for bundle in bundles for piece in _cut_to_fit(traces, bundle, capacity)]
    for chosen in _first_fit([size_of([traces[place] for place in piece]) for piece in pieces], capacity):
        which = sorted(chain.from_iterable(pieces[index] for index in chosen))
        yield _pack([traces[place] for place in which], which, device)


def side_by_side(batch: MicroBatch) -> tuple[Tensor, Tensor]:
    """A row of ids for each trace, padded on the right, and the places of the scored inputs in all rows."""
    width, device = max(batch.key_lengths), batch.input_ids.device
    rows = np.stack([np.pad(seen, (0, width - len(seen)), "edge") for seen in batch.seen])
    scored = [
        row * width + np.arange(len(trace.prompt) - 1, len(trace)) for row, trace in enumerate(batch.traces)
    ]
    return batch.input_ids[on_device(rows, device, np.int64)], on_device(
        np.concatenate(scored), device, np.int64
    )


def unpadded(batch: MicroBatch) -> Tensor:
    """The places of each trace's inputs in the rows of `side_by_side`, end to end."""
    lengths = np.array(batch.key_lengths)
    return on_device(
        np.flatnonzero(np.arange(lengths.max()) < lengths[:, None]), batch.which.device, np.int64
    )


def size_of(traces: Sequence[Trace], padded: bool = False) -> int:
    """How much of a micro-batch they take together, in tokens."""
    if padded:
        return len(traces) * max(map(len, traces))
    prompts = {tuple(trace.prompt) for trace in traces}
    return sum(map(_room_beside_prompt, traces)) + sum(_room_of_prompt(prompt) for prompt in prompts)


def on_device(values: Sequence[float] | np.ndarray, device: torch.device, dtype: type = np.float32) -> Tensor:
    """From pinned memory the copy is queued, so the host goes on while the GPU works."""
    tensor = torch.from_numpy(np.asarray(values, dtype))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def _room_beside_prompt(trace: Trace) -> int:
    return len(trace) - _room_of_prompt(trace.prompt)


def _room_of_prompt(prompt: Sequence[int]) -> int:
    """What is saved each time that it is shared."""
    return len(prompt) - 1 - len(prompt) // _SHARED_KEYS_PER_TOKEN


def _cut_to_fit(traces: Sequence[Trace], bundle: list[int], capacity: int) -> list[list[int]]:
    if size_of([traces[place] for place in bundle]) <= capacity:
        return [bundle]
    room = capacity - _room_of_prompt(traces[bundle[0]].prompt)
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
    def joined(*pieces: Sequence[int] | np.ndarray, dtype: type = np.int64) -> Tensor:
        return on_device(np.concatenate(pieces), device, dtype)

    prompt_starts: dict[tuple[int, ...], int] = {}
    ids, positions, keys, scored, end = [], [], [], [], 0
    for trace in traces:
        start = prompt_starts.setdefault(tuple(trace.prompt), end)
        shared = 0 if start == end else len(trace.prompt) - 1
        ids.append(trace.prompt[shared:] + trace.response[:-1])
        positions.append(np.arange(shared, len(trace)))
        keys.append(np.r_[start : start + shared, end : (end := end + len(ids[-1]))])
        scored.append(np.arange(end - len(trace.response), end))
    lengths = [len(each) for each in ids]
    return MicroBatch(
        traces,
        lengths,
        keys,
        joined(which),
        input_ids=joined(*ids),
        positions=joined(*positions),
        input_bounds=joined([0, *accumulate(lengths)], dtype=np.int32),
        keys=joined(*keys) if end < sum(map(len, traces)) else None,
        key_bounds=joined([0, *accumulate(map(len, traces))], dtype=np.int32),
        scored=joined(*scored),
        targets=joined(*(trace.response for trace in traces)),
        response_lengths=joined([len(trace.response) for trace in traces]),
    )
