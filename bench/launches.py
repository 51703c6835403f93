"""What the host asks of a GPU, counted on the tests' simulated one: python -m bench.launches"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from fest_fast.data.stops import Stops
from fest_fast.distributed.ranks import Ranks
from fest_fast.model import optimizer
from fest_fast.model.loading import paper_config
from fest_fast.recipe.schema import RolloutSettings
from fest_fast.records import Trace
from fest_fast.rollout.loop import GroupRequest, SamplingLoop
from fest_fast.rollout.transformers_engine import ROUNDS_PER_LOOK, TransformersEngine
from fest_fast.run.checkpoint_files import HostCopy
from fest_fast.training.learner import Learner
from tests.second_device import GPU, second_device

from .step import recipe_for
from .workload import Workload

_NARROWER = 16  # than the paper's model, with as many heads
_PROMPT, _RESPONSE, TOKENS = 256, 64, ROUNDS_PER_LOOK["cuda"]


class Counts(NamedTuple):
    launches: int
    waits: int
    written: int  # bytes


def measure(layers: int = 28) -> dict[str, Counts]:
    sizes = {"hidden_size": 1536 // _NARROWER, "intermediate_size": 8960 // _NARROWER, "vocab_size": 256}
    config, found = paper_config(**sizes, num_hidden_layers=layers), {}
    settings = {"model.dtype": "bfloat16", "model.kernels": "torch", "model.layers": "torch"}
    recipe = recipe_for("grpo", Workload(_NARROWER), torch.device("cpu"), **settings)
    trace = Trace([1] * 4, [2] * _RESPONSE)
    small = optimizer.SMALL_GRADIENT // _NARROWER**2  # so that the same gradients are small

    with second_device() as device, patch.object(optimizer, "SMALL_GRADIENT", small):

        def count(name: str, work: Callable[[], object]) -> None:
            before = device.launches.total(), device.waits.total(), device.written
            work()
            after = device.launches.total(), device.waits.total(), device.written
            found[name] = Counts(*(x - y for x, y in zip(after, before, strict=True)))

        for name, lora in (("with LoRA", {"model.lora_rank": 1, "model.lora_alpha": 2.0}), ("in full", {})):
            learner = Learner(recipe.changed(lora), Ranks(), Workload.model_of(config, torch.device("cpu")))
            learner.optimizer.zero_gradient()
            gradient = partial(learner.policy.likelihood_gradient, [trace], torch.ones(1, device=GPU))
            gradient()  # the first pass checks the head
            count(f"a micro-batch's gradient, {name}", gradient)
            count(f"AdamW and the cast to bf16, {name}", partial(learner.optimizer.update, 1))
        stage = partial(HostCopy().stage, learner.optimizer.state_dict().tensors)
        stage()  # a run takes the memory at its start
        count("staging a checkpoint", stage)
        count(f"the embedded engine's first {TOKENS} tokens", _sampling(learner.policy.model, TOKENS))
        count("and twice as many", _sampling(learner.policy.model, 2 * TOKENS))
    return found


def _sampling(model: Any, tokens: int) -> Callable[[], object]:
    loop = SamplingLoop(TransformersEngine(model), Stops([]), Ranks())
    requests = [GroupRequest([1] * length) for length in (_PROMPT // 2, _PROMPT)]
    return partial(loop.sample, requests, 0, RolloutSettings(group_size=2, batch_size=4, max_tokens=tokens))


if __name__ == "__main__":
    print("| | launches | waits | MiB written |\n|---|---|---|---|")
    for name, counts in measure().items():
        print(f"| {name} | {counts.launches:,} | {counts.waits:,} | {counts.written / 2**20:,.0f} |")
