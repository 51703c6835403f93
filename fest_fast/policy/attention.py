"""Runs the backbone on packed sequences, none of which may see another.

Our attention function takes the boundaries as an argument. transformers' own infers them from the
positions, and silently stops doing so when it is given a cache or a mask.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface

from .packing import MicroBatch

_PACKED = "fest_packed"


def hidden_states(model: Any, batch: MicroBatch) -> Tensor:
    """[T, H]: only the positions that predict a response token."""
    config, usual = model.config, model.config._attn_implementation
    config._attn_implementation = _PACKED
    try:
        output = model.model(
            input_ids=batch.input_ids[None], position_ids=batch.positions[None], use_cache=False, packed=batch
        )
    finally:
        config._attn_implementation = usual  # `generate` shares this model
    return output.last_hidden_state[0].index_select(0, batch.scored)


def _attend(
    module: Any,
    query: Tensor,  # [1, heads, N, D]
    key: Tensor,  # [1, key heads, N, D]
    value: Tensor,
    mask: None,
    *,
    packed: MicroBatch,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    # Repeated heads suit every fused SDPA kernel; grouped ones send fp32 to one that holds N x N scores.
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
    lengths = [len(trace) for trace in packed.traces]
    outputs = []
    for length, q, k, v in zip(lengths, *(x.split(lengths, dim=2) for x in (query, key, value)), strict=True):
        window = None
        if sliding_window is not None and length > sliding_window:
            window = q.new_ones((length, length), dtype=torch.bool).tril().triu(1 - sliding_window)
        output = F.scaled_dot_product_attention(q, k, v, window, is_causal=window is None, scale=scaling)
        outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, dim=1), None


AttentionInterface.register(_PACKED, _attend)
