"""Builds the engine that a resolved recipe names."""

from ..distributed.ranks import Ranks
from ..model.weights import Weights
from ..plan.devices import present
from ..plan.memory import Memory
from ..plan.shape import Shape
from ..recipe.schema import Recipe
from ..rollout.engine import Engine
from ..rollout.transformers_engine import TransformersEngine
from ..rollout.vllm_engine import VllmEngine
from ..run.folder import RunFolder


def make_engine(
    recipe: Recipe, ranks: Ranks, weights: Weights, stop_ids: list[int], longest_eval: int = 0
) -> Engine:
    if recipe.rollout.engine != "vllm":
        return TransformersEngine(weights.whole_model, stop_ids, weights.gathered)
    config = weights.whole_model.config
    memory = Memory(Shape.of(config), recipe, present(ranks.device, ranks.count))
    return VllmEngine(
        recipe.model,
        recipe.rollout,
        config,
        stop_ids,
        ranks,
        max(recipe.data.max_prompt_tokens + recipe.rollout.max_tokens, longest_eval),
        weights,
        planned_cache_tokens=memory.cached_tokens() if ranks.device.type == "cuda" else 0,
        checkpoints=RunFolder(recipe.out, writes=False).checkpoints,
    )
