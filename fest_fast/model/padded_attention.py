"""Attention by torch's `scaled_dot_product_attention`, which takes only sequences of one length.

Those of nearly one length are padded on the right, where causal attention never looks, and run at once.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .packing import MicroBatch, joined

_LEAST_FILL = 0.8  # of a padded row


class _Bucket(NamedTuple):
    rows: int
    length: int
    skipped: int  # leading positions, a shared prompt's, that have keys but no queries


class _Layout(NamedTuple):
    buckets: list[_Bucket]
    queries: Tensor  # the inputs in each bucket's rows, end to end
    keys: Tensor
    outputs: Tensor  # where each input is among `queries`


_layouts: WeakKeyDictionary[MicroBatch, _Layout] = WeakKeyDictionary()  # every layer uses the same


def padded_attention(
    batch: MicroBatch, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
) -> Tensor:
    if batch not in _layouts:
        _layouts[batch] = _lay_out(batch)
    buckets, queries, keys, places = _layouts[batch]
    if query.is_cuda:  # with grouped heads, fp32 would go to the kernel that holds every score
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
    inputs = [
        query.index_select(0, queries).split([rows * (length - skipped) for rows, length, skipped in buckets])
    ]
    inputs += [
        x.index_select(0, keys).split([rows * length for rows, length, _ in buckets]) for x in (key, value)
    ]
    outputs = []
    for (rows, length, skipped), *flat in zip(buckets, *inputs, strict=True):
        q, k, v = (x.unflatten(0, (rows, -1)).transpose(1, 2) for x in flat)
        mask = None
        if skipped or length > (window or length):
            mask = q.new_ones((length - skipped, length), dtype=torch.bool).tril(skipped)
            mask = mask.triu(skipped + 1 - (window or length))
        output = F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=mask is None, scale=scale, enable_gqa=True
        )
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs).index_select(0, places)


def _lay_out(batch: MicroBatch) -> _Layout:
    # A short shared prompt keeps its queries: with no mask, `is_causal` skips half of the work.
    skips = [
        (len(seen) - own) * (len(seen) > 2 * own) for seen, own in zip(batch.seen, batch.lengths, strict=True)
    ]
    buckets: list[_Bucket] = []
    queries, keys, outputs, end = [], [], [np.empty(0)] * len(skips), 0
    for place in sorted(range(len(skips)), key=lambda place: (skips[place], -len(batch.seen[place]))):
        seen, skipped = batch.seen[place], skips[place]
        if not buckets or buckets[-1].skipped != skipped or len(seen) < _LEAST_FILL * buckets[-1].length:
            buckets.append(_Bucket(0, len(seen), skipped))
        buckets[-1] = buckets[-1]._replace(rows=buckets[-1].rows + 1)
        keys.append(np.pad(seen, (0, buckets[-1].length - len(seen)), "edge"))
        queries.append(keys[-1][skipped:])
        outputs[place] = end + np.arange(len(seen) - batch.lengths[place], len(seen)) - skipped
        end += len(queries[-1])
    return _Layout(buckets, *(joined(x, batch.input_ids.device) for x in (queries, keys, outputs)))
