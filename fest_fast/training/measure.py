"""Tries a recipe's worst micro-batch on this device, for `fest-fast plan`."""

from typing import Any

from ..distributed.ranks import Ranks
from ..metrics import Meter, peak_memory_gib
from ..model.loading import random_model
from ..model.reference import teacher_config
from ..recipe.schema import Recipe
from .learner import Learner


def measure(recipe: Recipe, config: Any) -> str:
    ranks = Ranks()
    model = random_model(config, "cpu" if recipe.optim.offload_optimizer else ranks.device)
    teacher = random_model(teacher_config(recipe.model.teacher), "cpu") if recipe.model.teacher else None
    learner, meter = Learner(recipe, ranks, model, teacher=teacher), Meter(ranks.device)
    for phase in ("compiling", "warm"):
        with meter.timing(phase):
            tokens = learner.try_worst_case()
    seconds, peak = meter.seconds["warm"], peak_memory_gib(ranks.device)
    return (
        f"Measured here, with random weights: the worst micro-batch ({tokens:,} tokens) took "
        f"{seconds:.2f} s, and memory peaked at {peak:.1f} GiB."
    )
