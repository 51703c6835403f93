"""A batch of left-padded sequences and their cache, which rows may leave and join between rounds."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import DynamicCache, DynamicLayer
from transformers.generation.utils import ALL_CACHE_NAMES
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from ..model.loading import rope_of

DECODING_SDPA = "fest_decoding_sdpa"  # transformers' own, without a wait for the GPU or a copy of the cache
_SPARE_POSITIONS = 64


class Past(NamedTuple):
    """One sequence's cache, of which the first `length` positions count."""

    name: str  # the model's own for its cache
    tensors: list[Tensor]  # each layer's keys and then its values, as [1, heads, positions, D]
    length: int


class Decoding(NamedTuple):
    """What the engine may do with a model. `decoding_check` finds it out."""

    pads: bool = True  # prompts of several lengths run together
    batches: bool = True
    caches: bool = True
    attention: str | None = None

    @property
    def summary(self) -> list[str]:
        if self.pads:
            return []
        rows = "only prompts of one length together" if self.batches else "one response at a time"
        how = rows if self.caches else f"{rows}, and the whole sequence for each token"
        return [f"the engine runs {how}, since no faster way gave this model's own logits"]


class DecodingBatch:
    logits: Tensor  # of each row's next token

    def __init__(
        self, model: Any, prompts: list[list[int]], way: Decoding, pasts: Sequence[Past] = ()
    ) -> None:
        """`pasts` has the cache of each prompt's first tokens, or is empty."""
        self._model, self._accepted = model, inspect.signature(model.forward).parameters
        self._way, width = way, max(map(len, prompts))
        ids = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
        self._ids, self._mask = ids.clamp(min=0), (ids >= 0).long()
        self._padding = [width - len(prompt) for prompt in prompts]  # the mask's zeros, known on the host
        self._state: dict[str, Any] = {}  # under the model's own name for it
        known = min((n + past.length for n, past in zip(self._padding, pasts, strict=False)), default=0)
        if known:
            self._state = {pasts[0].name: _cache_of(pasts, self._padding, known)}
        self.forward(width - known)
        cache: Any = next(iter(self._state.values()), None)
        self.can_join = way.pads and _holds_only_keys(cache) and _has_fixed_rope(model.config)
        if self.can_join:
            cache.layers = [_GrowingLayer(layer.keys, layer.values) for layer in cache.layers]

    @property
    def can_leave(self) -> bool:
        """A few models, such as RWKV, keep a state of their own, whose rows cannot be selected."""
        return all(type(state) is DynamicCache for state in self._state.values())

    def append(self, tokens: Tensor) -> None:
        self._ids, self._mask = torch.cat([self._ids, tokens], 1), F.pad(self._mask, (0, 1), value=1)

    def past(self, row: int) -> Past:
        """A copy. Only for a batch that `can_join`."""
        cached = (x for layer in self._layers() for x in (layer.keys, layer.values))
        own = [x[row : row + 1, :, self._padding[row] :].clone() for x in cached]
        return Past(next(iter(self._state)), own, own[0].shape[2])

    def forward(self, tokens: int = 1) -> None:
        """Runs the last tokens, or with no state all of them."""
        offered: dict[str, Any] = {"logits_to_keep": 1}
        offered["output_router_logits"] = False  # their loss would fail on a cache
        if self._way.caches and (any(self._padding) or self._way.attention != DECODING_SDPA):
            offered["attention_mask"] = self._mask
        if self._way.pads:  # otherwise the model counts them, as it likes
            offered["position_ids"] = (self._mask.cumsum(1) - 1).clamp(min=0)
        inputs = {name: value for name, value in offered.items() if name in self._accepted}
        if not self._way.caches:
            self.logits = self._model(self._ids, use_cache=False, return_dict=True, **inputs).logits[:, -1]
            return
        inputs = self._model.prepare_inputs_for_generation(
            self._ids,
            next_sequence_length=tokens if self._state else None,
            is_first_iteration=not self._state,
            use_cache=True,
            **inputs,
            **self._state,
        )
        output = self._model(**inputs, return_dict=True)
        self._state = {name: state for name, state in output.items() if name in ALL_CACHE_NAMES}
        self.logits = output.logits[:, -1]

    def select(self, rows: list[int]) -> None:
        """A row may be named several times."""
        index = torch.tensor(rows, device=self._ids.device)
        self._ids, self._mask, self.logits = self._ids[index], self._mask[index], self.logits[index]
        self._padding = [self._padding[row] for row in rows]
        if not self.can_leave:
            self._state = {}
        for cache in self._state.values():
            cache.reorder_cache(index)

    def join(self, other: "DecodingBatch", width: int) -> None:
        """Adds the other's rows. `width` is the longest sequence in either: padding beyond it goes."""

        def stacked(*parts: Tensor) -> Tensor:
            after = (0, 0) if parts[0].dim() == 4 else ()  # keys are [rows, heads, positions, D]
            lengths = [part.shape[-2 if after else -1] for part in parts]
            return torch.cat([F.pad(x, (*after, width - n, 0)) for x, n in zip(parts, lengths, strict=True)])

        self._padding = [n + width - x._ids.shape[1] for x in (self, other) for n in x._padding]
        self._ids, self._mask = stacked(self._ids, other._ids), stacked(self._mask, other._mask)
        self.logits = torch.cat([self.logits, other.logits])
        for ours, theirs in zip(self._layers(), other._layers(), strict=True):
            ours.hold(stacked(ours.keys, theirs.keys), stacked(ours.values, theirs.values))

    def _layers(self) -> list[Any]:
        return [layer for cache in self._state.values() for layer in cache.layers]


def _cache_of(pasts: Sequence[Past], padding: list[int], width: int) -> DynamicCache:
    """Each row padded on the left, and cut at `width` on the right."""
    parts = [
        torch.cat([F.pad(x, (0, 0, n, 0))[:, :, :width] for x, n in zip(rows, padding, strict=True)])
        for rows in zip(*(past.tensors for past in pasts), strict=True)
    ]
    return DynamicCache(zip(parts[::2], parts[1::2], strict=True))


def _holds_only_keys(cache: Any) -> bool:
    return type(cache) is DynamicCache and all(
        type(layer) is DynamicLayer and layer.get_seq_length() for layer in cache.layers
    )


def _has_fixed_rope(config: Any) -> bool:
    """Then a row's keys depend neither on its padding nor on the longest sequence beside it."""
    return rope_of(config).get("rope_type") not in (None, "dynamic", "longrope")


class _GrowingLayer(DynamicLayer):
    """Appends in place. `DynamicLayer` copies all its keys and values for each token."""

    keys: Tensor
    values: Tensor

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self.hold(keys, values)

    def hold(self, keys: Tensor, values: Tensor) -> None:
        self._buffers = self.keys, self.values = keys, values

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start, end = self.keys.shape[2], self.keys.shape[2] + keys.shape[2]
        if end > self._buffers[0].shape[2]:
            spare = (0, 0, 0, end - start + _SPARE_POSITIONS)
            self._buffers = F.pad(self.keys, spare), F.pad(self.values, spare)
        self.keys, self.values = (buffer[:, :, :end] for buffer in self._buffers)
        self.keys[:, :, start:], self.values[:, :, start:] = keys, values
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        length = self.keys.shape[2]
        self._buffers = self._buffers[0].index_select(0, rows), self._buffers[1].index_select(0, rows)
        self.keys, self.values = (buffer[:, :, :length] for buffer in self._buffers)


def _mask(**given: Any) -> Tensor | None:
    """To find out whether a batch has padding, transformers would wait for the GPU at each token."""
    return sdpa_mask(
        **given | ({} if given.get("attention_mask") is None else {"allow_is_causal_skip": False})
    )


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> Any:
    """With a mask, transformers 5.17 repeats the cache for each query head. Here they are a key's queries."""
    rows, heads, length, size = query.shape
    if length > 1 or mask is None or mask.shape[1] > 1 or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    query = query.reshape(rows, key.shape[1], -1, size)
    output = F.scaled_dot_product_attention(query, key, value, mask, scale=options.get("scaling"))
    return output.reshape(rows, 1, heads, -1), None


AttentionMaskInterface.register(DECODING_SDPA, _mask)
AttentionInterface.register(DECODING_SDPA, _attention)
