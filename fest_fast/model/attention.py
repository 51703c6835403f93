"""Causal attention over packed sequences, none of which may see another.

Where a prompt is shared, a sequence has more keys than queries. Its queries are then its last positions:
flash-attn 2 and 4, and so torch's varlen attention, align the causal mask at the bottom right.

Each function is told the boundaries. transformers' own attention infers them from the positions, and silently
stops doing so when it is given a cache or a mask.
"""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface

from .packing import MicroBatch
from .padded_attention import padded_attention

_PACKED = "fest_packed"
_EXTRAS = {"softcap": "a cap on its scores", "s_aux": "sinks", "mask": "a mask or a bias of its own"}
_VARLEN_GROUPS_HEADS = "enable_gqa" in inspect.signature(varlen_attn).parameters  # from torch 2.13


class NotPackable(Exception):
    """With the cause."""


def use_attention(model: Any, name: str) -> None:
    """Ours if it is "packed", or else one of transformers' own."""
    model.config._attn_implementation = _PACKED if name == "packed" else name


@contextmanager
def ordinary_attention(model: Any, name: str | None = None) -> Iterator[None]:
    """For `generate`, which shares the policy's model."""
    before = model.config._attn_implementation
    model.config._attn_implementation = name or ("sdpa" if before == _PACKED else before)
    try:
        yield
    finally:
        model.config._attn_implementation = before


@cache
def flash_module(arch: int) -> str | None:
    """Where the installed flash-attn for this GPU lives. Version 4 is for Hopper and later."""
    for package, module, oldest in (
        ("flash-attn-4", "flash_attn.cute", 90),
        ("flash-attn", "flash_attn", 80),
    ):
        if arch >= oldest and any(distributions(name=package)):
            return module
    return None


def _keys_of_each(batch: MicroBatch, *inputs: Tensor) -> list[Tensor]:
    return [x if batch.keys is None else x.index_select(0, batch.keys) for x in inputs]


@cache
def _flash_function(device: torch.device) -> Callable[..., Any]:
    # Or version 4 compiles at every start.
    os.environ.setdefault("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1")
    major, minor = torch.cuda.get_device_capability(device)
    return import_module(str(flash_module(10 * major + minor))).flash_attn_varlen_func


def _flash(
    batch: MicroBatch, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
) -> Tensor:
    output = _flash_function(query.device)(
        query,
        *_keys_of_each(batch, key, value),
        cu_seqlens_q=batch.input_bounds,
        cu_seqlens_k=batch.key_bounds,
        max_seqlen_q=max(batch.lengths),
        max_seqlen_k=max(batch.key_lengths),
        softmax_scale=scale,
        causal=True,
        **({} if window is None else {"window_size": (window - 1, 0)}),
    )
    return output[0] if isinstance(output, tuple) else output  # version 4 adds the log-sum-exp


def _varlen(
    batch: MicroBatch, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
) -> Tensor:
    options: dict[str, Any] = {"scale": scale, "window_size": (-1 if window is None else window - 1, 0)}
    key, value = _keys_of_each(batch, key, value)
    if _VARLEN_GROUPS_HEADS:
        options["enable_gqa"] = True
    else:
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
    sizes = (batch.input_bounds, batch.key_bounds, max(batch.lengths), max(batch.key_lengths))
    output = varlen_attn(query, key, value, *sizes, **options)
    assert isinstance(output, Tensor)
    return output


@torch.compiler.disable  # so that a compiled layer knows nothing of the lengths
def _from_transformers(
    module: Any,
    query: Tensor,  # [1, heads, N, D]
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_attention: Callable[..., Tensor] | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if packed_attention is None:
        raise NotPackable("its layers do not pass the sequences' bounds on to their attention")
    for name, given in {**others, "mask": attention_mask}.items():
        if given is not None and (name in _EXTRAS or (isinstance(given, Tensor) and name != "position_ids")):
            raise NotPackable(f"its attention has {_EXTRAS.get(name, name)}")
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    inputs = (x.squeeze(0).transpose(0, 1) for x in (query, key, value))
    return packed_attention(*inputs, scaling, sliding_window)[None], None


# Queries are [N, heads, D]; keys and values are [N, key heads, D]. `window` counts the token itself.
ATTENTION = {"flash": _flash, "varlen": _varlen, "sdpa": padded_attention}
AttentionInterface.register(_PACKED, _from_transformers)
