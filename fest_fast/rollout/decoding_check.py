"""Finds the fastest way to decode that gives a model's own logits, by trying each on its miniature."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ..model.attention import ordinary_attention
from ..model.miniature import NoMiniature, differs, once_for_each_architecture, own_logits, working_miniature
from .decoding import DECODING_SDPA, Decoding, DecodingBatch

_WAYS = (
    Decoding(),
    Decoding(pads=False),
    Decoding(pads=False, batches=False),
    Decoding(pads=False, caches=False),
)
_OWN_FORWARD = Decoding(pads=False, batches=False, caches=False, attention="eager")  # so it needs no trial
_SEQUENCES = ([3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 5, 4], [13, 14, 5, 15, 16, 17, 3, 9, 8, 7, 6, 12])


def decoding_of(model: Any) -> Decoding:
    with ordinary_attention(model), torch.no_grad():
        return _fastest(model.config, model.config._attn_implementation)


@once_for_each_architecture
def _fastest(config: Any, attention: str) -> Decoding:
    try:
        model, expected = working_miniature(config, lambda x: [own_logits(x, ids) for ids in _SEQUENCES])
    except NoMiniature:
        return _OWN_FORWARD
    kinds = dict.fromkeys([DECODING_SDPA] * (attention == "sdpa") + [attention, "eager"])
    for way in (way._replace(attention=x) for way in _WAYS for x in kinds):
        # The model's own code may fail in any manner on what it does not expect.
        with suppress(Exception), ordinary_attention(model, way.attention):
            if _agrees(model, way, expected):
                return way
    return _OWN_FORWARD


def _agrees(model: Any, way: Decoding, expected: list[Tensor]) -> bool:
    """Rows are copied, leave and join as in the engine. A row is a sequence, and how much of it has run."""

    def started(rows: list[tuple[int, int]]) -> DecodingBatch:
        return DecodingBatch(model, [_SEQUENCES[n][:length] for n, length in rows], way)

    several = [(0, 6), (1, 2 if way.pads else 6)]
    for rows in [several] * way.batches + [[(1, 3)], [(0, 1)]]:  # a model may keep a state between batches
        batch, copies = started(rows), sorted([*range(len(rows))] * (1 + way.batches))
        batch.select(copies)
        rows = [rows[n] for n in copies]
        for turn in range(6):
            if differs(batch.logits, torch.stack([expected[n][length - 1] for n, length in rows])):
                return False
            batch.append(torch.tensor([[_SEQUENCES[n][length]] for n, length in rows]))
            rows = [(n, length + 1) for n, length in rows]
            if turn == 2 and len(rows) > 1 and batch.can_leave:
                batch.select(list(range(len(rows) // 2, len(rows))))
                rows = rows[len(rows) // 2 :]
            batch.forward()
            if turn == 2 and batch.can_join:
                rows.append((0, 3))
                batch.join(started(rows[-1:]), width=max(length for _, length in rows))
    return True
