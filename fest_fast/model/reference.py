"""The frozen models that score the policy's tokens: the model before training, and a teacher."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from ..distributed.ranks import Ranks
from ..errors import InputError
from ..recipe.schema import ModelSettings, Recipe
from ..records import Trace
from .family_check import traits_of
from .fused_model import FusedModel
from .loading import load_as_stored, load_config, load_tokenizer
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


class Teacher(Reference):
    def __init__(self, model: Any, recipe: Recipe, ranks: Ranks) -> None:
        """It has those of the policy's fast parts that suit its own family."""
        traits, settings = traits_of(model.config), recipe.model
        settings = settings if traits.suits_flash else replace(settings, attention="sdpa")
        settings = settings if traits.liger else replace(settings, layers="torch")
        super().__init__(model, replace(recipe, model=settings), ranks)
        self._last_id = model.get_output_embeddings().out_features - 1

    def readable(self, trace: Trace) -> Trace:
        """The policy may sample its head's padding. An id past the teacher's counts as the teacher's last."""
        return Trace(trace.prompt, [min(x, self._last_id) for x in trace.response], trace.response_mask)


def teacher_config(path: str) -> Any:
    with _of_the_teacher():
        traits_of(config := load_config(ModelSettings(path)))
    return config


def load_teacher(path: str, tokenizer: Any) -> Any:
    """`tokenizer` is the policy's."""
    config = teacher_config(path)
    with _of_the_teacher():
        if odd := load_tokenizer(path, config)[0].get_vocab().items() ^ tokenizer.get_vocab().items():
            raise InputError(f"{path} has another tokenizer than the policy, as at the token {min(odd)[0]!r}")
        return load_as_stored(path, config)


@contextmanager
def _of_the_teacher() -> Iterator[None]:
    """Refusals that were worded for the policy name the teacher's key."""
    try:
        yield
    except InputError as error:
        raise InputError("model.teacher: " + str(error).removeprefix("model.path: ")) from None
