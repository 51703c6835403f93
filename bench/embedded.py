"""The embedded engine, on groups whose uneven lengths are forced.

python -m bench.embedded
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from fest_fast.data.stops import Stops
from fest_fast.distributed.ranks import Ranks
from fest_fast.recipe.schema import RolloutSettings
from fest_fast.rollout.loop import GroupRequest, SamplingLoop
from fest_fast.rollout.transformers_engine import TransformersEngine

from .timing import default_device, seconds

PROMPT_TOKENS, GROUP_SIZE, STOP = (200, 20), 8, 0


class Scale(NamedTuple):
    model: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    groups: int
    batch_size: int
    limit: int


_SIZES = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size"
_SCALES = {
    "cpu": Scale("SmolLM2-135M", (576, 1536, 30, 9, 3, 49_152), torch.float32, 4, 16, 48),
    "cuda": Scale("Qwen2.5-1.5B", (1536, 8960, 28, 12, 2, 151_936), torch.bfloat16, 256, 256, 256),
}


def measure(device: torch.device) -> list[dict[str, Any]]:
    """A row for each length of prompt."""
    scale, random = _SCALES[device.type], np.random.default_rng(0)
    sizes = dict(zip(_SIZES.split(), scale.shape, strict=True))
    with device:
        config = AutoConfig.for_model("llama", tie_word_embeddings=True, **sizes)
        model = AutoModelForCausalLM.from_config(config, dtype=scale.dtype).eval()
    lengths = uneven_lengths(scale.groups, scale.limit)
    endings = force_lengths(model, lengths)
    loop = SamplingLoop(TransformersEngine(model), Stops([STOP]), Ranks())

    def rate(prompt_tokens: int, groups: int, limit: int) -> float:
        prompts = [[*random.integers(1, 1000, prompt_tokens - 1).tolist(), end] for end in endings[:groups]]
        requests = [GroupRequest(prompt, logprob_tokens=limit) for prompt in prompts]
        settings = RolloutSettings(group_size=GROUP_SIZE, batch_size=scale.batch_size, max_tokens=limit)
        sampled: list[list[Any]] = []
        took = seconds(lambda: sampled.extend(loop.sample(requests, 0, settings)), device)
        found = [[len(rollout.response) for rollout in group] for group in sampled]
        if found != lengths[:groups].clip(max=limit).tolist():
            raise RuntimeError("the responses do not have the lengths that were forced")
        return sum(map(sum, found)) / took

    rate(4, groups=1, limit=2)  # warms up
    name = f"{scale.model}'s shape, {scale.groups} groups of {GROUP_SIZE}, up to {scale.limit} tokens"
    return [
        {"name": name, "prompt_tokens": n, "tokens_per_second": rate(n, scale.groups, scale.limit)}
        for n in PROMPT_TOKENS
    ]


def uneven_lengths(groups: int, limit: int) -> np.ndarray:
    """As in bench/workload.py: one in 16 reaches the limit, and the mean is about 30% of it."""
    random, count = np.random.default_rng(0), groups * GROUP_SIZE
    lengths = random.lognormal(np.log(0.23 * limit), 0.5, count)
    lengths[: count // 16] = limit
    return random.permutation(lengths).round().clip(2, limit).astype(int).reshape(groups, GROUP_SIZE)


def force_lengths(model: Any, lengths: np.ndarray) -> Sequence[int]:
    """Makes each token decide the next, on the device, for any engine. Returns each prompt's last token.

    After it comes the group's mark, and then the number of tokens that the row has left, down to the stop.
    """
    groups, first = len(lengths), int(lengths.max())
    marks, endings = range(first, first + groups), range(first + groups, first + 2 * groups)
    following = torch.arange(-1, endings.stop - 1).clamp(min=STOP)[:, None].repeat(1, GROUP_SIZE)
    following[marks], following[endings] = torch.from_numpy(lengths) - 2, torch.tensor(marks)[:, None]
    following = following.to(model.device)

    def steer(_: Any, __: Any, inputs: dict[str, Tensor], output: Any) -> None:
        last = inputs["input_ids"][:, -1]
        member = (last[:, None] == last).tril(-1).sum(1) % GROUP_SIZE
        output.logits[:, -1].scatter_(1, following[last, member][:, None], 60.0)

    model.register_forward_hook(steer, with_kwargs=True)
    return endings


if __name__ == "__main__":
    print(json.dumps(measure(default_device()), indent=1))
