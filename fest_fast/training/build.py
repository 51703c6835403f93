"""Builds the learner and the engine that a resolved recipe names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ..distributed.ranks import Ranks
from ..methods.registry import find_method
from ..metrics import Meter
from ..model.family_check import traits_of
from ..model.fused_model import FusedModel
from ..model.lora import add_adapters, layers_to_adapt
from ..model.optimizer import Optimizer
from ..model.policy import Policy
from ..model.preflight import run_worst_case
from ..model.reference import OffloadedReference, PolicyWithoutAdapters, Reference
from ..model.sharding import shard
from ..model.weights import Weights, hollow_copy
from ..recipe.schema import OptimSettings, Recipe
from ..records import Prompt
from .learner import Learner


def make_learner(
    recipe: Recipe, ranks: Ranks, model: Any, demos: Sequence[Prompt] = (), has_begun: bool = False
) -> Learner:
    """Takes over a model as it was loaded."""
    method, optim, dtype = find_method(recipe.method), recipe.optim, getattr(torch, recipe.model.dtype)
    traits = traits_of(model.config)
    for name in traits.unused:
        model.get_submodule(name).requires_grad_(False)
    fuse = partial(FusedModel, settings=recipe.model, temperature=recipe.rollout.temperature, traits=traits)
    plain, reference, unsharded = hollow_copy(model), None, None
    needs_reference = method.uses_reference or recipe.loss.kl_coef
    if recipe.model.lora_rank:
        layers = layers_to_adapt(model, recipe.model.lora_targets, has_begun)
        add_adapters(model, layers, recipe.model, recipe.seed)
    elif needs_reference:
        reference = _frozen_copy(model, fuse, ranks, dtype, optim)
    if optim.shard:
        unsharded, fused = hollow_copy(model), fuse(model)
        shard(fused, ranks, dtype)
    optimizer = Optimizer(model, optim, ranks, dtype, method.uses_extra_updates)
    if not optim.shard:
        fused = fuse(model, gradient_of=optimizer.gradient_of)
    if needs_reference and not reference:
        reference = PolicyWithoutAdapters(fused)
    policy = Policy(fused, optimizer.masters, reference, recipe.loss, optim, ranks)
    weights = Weights(
        model, dtype, ranks.device, masters=optimizer.masters, plain=plain, unsharded=unsharded,
        offloads_frozen=optim.offload_frozen is True,
    )  # fmt: skip
    return Learner(
        recipe.loss, optim.updates_per_step, recipe.seed, float(recipe.rollout.max_logprob_gap),
        recipe.log.term_grad_norms, ranks, Meter(ranks.device),
        method(recipe, policy, demos), policy, optimizer, weights,
    )  # fmt: skip


def try_worst_case(learner: Learner, recipe: Recipe) -> int:
    limits = (recipe.rollout, recipe.data.max_prompt_tokens)
    return learner.policy.shrinking_to_fit(
        partial(run_worst_case, learner.policy, learner.optimizer, *limits)
    )


def _frozen_copy(
    model: Any, fuse: Callable[[Any], FusedModel], ranks: Ranks, dtype: torch.dtype, optim: OptimSettings
) -> Reference:
    copy, on_host = hollow_copy(model), optim.offload_reference is True
    for ours, theirs in zip(copy.parameters(), model.parameters(), strict=True):
        ours.data = theirs.data if optim.shard else theirs.data.to(ranks.device, dtype, copy=True)
    if optim.shard:
        shard(fused := fuse(copy), ranks, dtype, on_host)
        return Reference(fused)
    fused = fuse(copy.to(ranks.device))
    return OffloadedReference(fused, ranks.device) if on_host else Reference(fused)
