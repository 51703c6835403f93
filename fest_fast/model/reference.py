"""The model before training, frozen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..distributed.ranks import Ranks
from ..recipe.schema import Recipe
from .family_check import traits_of
from .fused_model import FusedModel
from .lora import adapters_off
from .offload import Offloaded
from .sharding import shard
from .weights import empty_copy


class Reference:
    """A copy of a model as it was loaded."""

    def __init__(self, model: Any, recipe: Recipe, ranks: Ranks) -> None:
        copy, optim, dtype = empty_copy(model), recipe.optim, getattr(torch, recipe.model.dtype)
        for ours, theirs in zip(copy.parameters(), model.parameters(), strict=True):
            ours.data = theirs.data if optim.shard else theirs.data.to(ranks.device, dtype, copy=True)
        self.fused = FusedModel(copy, recipe.model, recipe.rollout.temperature, traits_of(model.config))
        if optim.shard:
            shard(self.fused, ranks, dtype, optim.offload_reference)
        else:
            copy.to(ranks.device)
        offloads = optim.offload_reference and not optim.shard  # FSDP2 moves its own
        self._offloaded = Offloaded(copy.parameters() if offloads else (), ranks.device)
        self._offloaded.to_host()
        self.weights = {name: x.detach() for name, x in copy.named_parameters()}

    @contextmanager
    def in_use(self) -> Iterator[FusedModel]:
        try:
            self._offloaded.to_device()
            yield self.fused
        finally:
            self._offloaded.to_host()


class PolicyWithoutAdapters(Reference):
    def __init__(self, fused: FusedModel) -> None:
        self.fused, self.weights = fused, {}

    @contextmanager
    def in_use(self) -> Iterator[FusedModel]:
        with adapters_off(self.fused.causal_lm):
            yield self.fused
