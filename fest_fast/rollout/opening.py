"""Opens the engine that a recipe names, for training or for evaluation."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch

from ..distributed.ranks import Ranks
from ..model.loading import load_model
from ..model.weights import Weights
from ..recipe.schema import Recipe
from .engine import Engine
from .transformers_engine import TransformersEngine
from .vllm_engine import VllmEngine


@contextmanager
def open_engine(
    recipe: Recipe,
    ranks: Ranks,
    config: Any,
    longest: int,
    weights: Weights | None = None,
    planned_cache_tokens: int = 0,
) -> Iterator[Engine]:
    """For sequences of up to `longest` tokens, from the trainer's `weights` or else the model's files.

    vLLM's ranks start together, so a failure here must end its rank at once and not wait for the others.
    """
    if recipe.rollout.engine == "vllm":
        engine = VllmEngine(recipe, ranks, config, longest, weights, planned_cache_tokens)
        with closing(engine):
            yield engine
    elif weights:
        yield TransformersEngine(weights.whole_model, weights.gathered)
    else:
        with ranks.failing_together():
            model = load_model(recipe.model.path, config, getattr(torch, recipe.model.dtype))
        yield TransformersEngine(model.to(ranks.device))
