"""Replaces a recipe's every "auto" with what it means on this device."""

import os
from typing import Any

import torch

from .errors import InputError
from .recipe import Recipe

_GIB = 2**30


def resolve(recipe: Recipe, config: Any, device: torch.device) -> Recipe:
    on_gpu = device.type == "cuda"
    recipe = _filled(
        recipe,
        {
            "model.dtype": "bfloat16" if on_gpu else "float32",
            "model.kernels": "triton" if on_gpu else "torch",
            "model.rope_theta": float(config.rope_parameters["rope_theta"]),
            "model.max_positions": config.max_position_embeddings,
            "rollout.engine": "transformers",
            "optim.micro_batch_tokens": 8192 if on_gpu else 2048,
        },
    )
    dtype = getattr(torch, recipe.model.dtype)
    room = torch.cuda.get_device_properties(device).total_memory // 4 if on_gpu else 4 * _GIB
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    cache_per_token = 2 * config.num_hidden_layers * config.num_key_value_heads * head_size * dtype.itemsize
    longest = recipe.data.max_prompt_tokens + recipe.rollout.max_tokens
    if recipe.model.kernels == "triton" and not on_gpu and os.environ.get("TRITON_INTERPRET") != "1":
        raise InputError('model.kernels is "triton", which without a GPU needs TRITON_INTERPRET=1 set')
    return _filled(
        recipe,
        {
            "rollout.batch_size": min(max(room // (cache_per_token * longest), 1), 256),
            "rollout.max_logprob_gap": 0.01 if dtype == torch.float32 else 0.2,
        },
    )


def _filled(recipe: Recipe, choices: dict[str, Any]) -> Recipe:
    values = recipe.values()
    return recipe.changed({key: choice for key, choice in choices.items() if values[key] == "auto"})
