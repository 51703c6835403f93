"""The weights, gradient and optimiser state on a rank, measured beside the plan's estimate, on the CPU.

torchrun --nproc-per-node 2 -m bench.state [MODEL]
"""

import gc
import json
import sys
from typing import Any

import torch

from fest_fast.distributed.ranks import Ranks
from fest_fast.model.loading import load_as_stored, load_config, quiet_transformers
from fest_fast.model.sharding import local
from fest_fast.plan.auto import resolve
from fest_fast.plan.devices import present
from fest_fast.plan.memory import Memory
from fest_fast.plan.shape import Shape
from fest_fast.recipe.schema import Recipe
from fest_fast.records import Trace
from fest_fast.training.learner import Learner

WAYS: dict[str, dict[str, Any]] = {
    "full": {},
    "sharded": {"optim.shard": True},
    "LoRA": {"model.lora_rank": 16},
}


def live_bytes() -> int:
    """Of every tensor in the process, whoever holds it."""
    gc.collect()
    storages = [local(x).untyped_storage() for x in gc.get_objects() if issubclass(type(x), torch.Tensor)]
    return sum({x.data_ptr(): x.nbytes() for x in storages if x.device.type == "cpu"}.values())


def measure(path: str, changes: dict[str, Any], ranks: Ranks) -> dict[str, int]:
    """After a backward pass."""
    recipe = Recipe().changed({"method": "grpo", "model.path": path, "model.dtype": "bfloat16", **changes})
    config, device, before = load_config(recipe.model), present(ranks.device, ranks.count), live_bytes()
    recipe = resolve(recipe.changed({"rollout.engine": "transformers"}), config, device)
    learner = Learner(recipe, ranks, load_as_stored(path, config))
    learner.optimizer.zero_gradient()
    learner.policy.likelihood_gradient([Trace([0], [1, 2])], torch.ones(1))
    memory = Memory(Shape.of(config), recipe, device)
    planned = sum(memory.resident().values()) + memory.updating()["gradient"]
    return {"measured": max(ranks.gather(live_bytes() - before)), "planned": planned}


if __name__ == "__main__":
    with Ranks.joined() as ranks, quiet_transformers():
        (model,) = sys.argv[1:] or ["HuggingFaceTB/SmolLM2-135M-Instruct"]
        rows = {name: measure(model, changes, ranks) for name, changes in WAYS.items()}
        if ranks.first:
            print(json.dumps(rows))
