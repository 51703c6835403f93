"""Replaces a recipe's every "auto" with what it means on a device, and refuses what cannot run there."""

import os
from importlib.util import find_spec
from typing import Any

from ..errors import InputError
from ..methods.registry import find_method
from ..model.attention import flash_module
from ..model.family_check import traits_of
from ..model.loading import paper_rope_advice, position_limit, require_one_rope, rope_settings
from ..recipe.schema import Recipe
from ..rollout.vllm_arguments import check_vllm_settings
from ..verifier._verifier import usual_memory_gib, usual_workers
from .devices import GIB, Device
from .memory import Memory
from .shape import Shape

_EXTRA = 'pip install -e ".[gpu]" in the project\'s folder brings it'


def resolve(recipe: Recipe, config: Any, device: Device, assume_installed: bool = False) -> Recipe:
    """`assume_installed` is for planning a run on another machine."""
    on_gpu = bool(device.arch)
    vllm, liger = (assume_installed or bool(find_spec(name)) for name in ("vllm", "liger_kernel"))
    flash = assume_installed or bool(flash_module(device.arch))
    recipe = recipe.with_cleaning_chosen().filled({"model.dtype": "bfloat16" if on_gpu else "float32"})
    recipe = recipe.changed({"model.lora_alpha": recipe.model.lora_alpha or 2.0 * recipe.model.lora_rank})
    traits = traits_of(config)
    fused_attention = on_gpu and recipe.model.dtype == "bfloat16" and traits.suits_flash
    method = find_method(recipe.method)
    samples = method.uses_problems or method.demo_rollouts != "none" or bool(recipe.eval.files)
    recipe = recipe.filled(
        {
            "model.kernels": "triton" if on_gpu else "torch",
            "model.attention": "sdpa" if not fused_attention else "flash" if flash else "varlen",
            "model.layers": "liger"
            if on_gpu and liger and traits.liger and not recipe.model.compile
            else "torch",
            "model.preflight": on_gpu,
            **rope_settings(config),
            "rollout.engine": "vllm" if vllm and samples else "transformers",
            "rollout.max_logprob_gap": 0.01 if recipe.model.dtype == "float32" else 0.2,
            "reward.workers": usual_workers(),
            "reward.memory_gib": usual_memory_gib(recipe.reward.function),
            "optim.final_lr": recipe.optim.lr / 2,
            "log.hang_minutes": max(30.0, 2 * recipe.reward.timeout / 60),
            "eval.max_tokens": recipe.rollout.max_tokens,
        }
    )
    _check_parts(recipe, config, on_gpu, flash=flash, liger=liger, vllm=vllm)

    shape = Shape.of(config)
    memory = Memory(shape, Memory(shape, recipe, device).fitted(), device)
    # transformers copies its cache as it grows, so half of the room is all that it can use.
    room = memory.sampling()["key-value cache"] // 2 if on_gpu else 4 * GIB
    return memory.recipe.filled({"rollout.batch_size": min(max(room // memory.sequence_cache(), 1), 256)})


def require_engine(engine: str, vllm_installed: bool) -> None:
    if engine == "vllm" and not vllm_installed:
        raise InputError(f'rollout.engine is "vllm", but vLLM is not installed: {_EXTRA}')


def _check_parts(recipe: Recipe, config: Any, on_gpu: bool, *, flash: bool, liger: bool, vllm: bool) -> None:
    """The keywords say what is installed."""
    model, engine, traits = recipe.model, recipe.rollout.engine, traits_of(config)
    runs_triton = on_gpu or os.environ.get("TRITON_INTERPRET") == "1"
    if model.kernels == "triton" and not runs_triton:
        raise InputError('model.kernels is "triton", which without a GPU needs TRITON_INTERPRET=1 set')
    if model.attention != "sdpa" and not (on_gpu and model.dtype == "bfloat16"):
        raise InputError(f'model.attention is "{model.attention}", which needs a GPU and bfloat16')
    if model.attention != "sdpa" and not traits.suits_flash:
        cause = traits.why_padded or "the size of its heads does not suit it"
        raise InputError(f'model.attention is "{model.attention}", which this model cannot use: {cause}')
    if model.attention == "flash" and not flash:
        raise InputError(f'model.attention is "flash", but no flash-attn for this GPU is installed: {_EXTRA}')
    if model.layers == "liger" and not liger:
        raise InputError(f'model.layers is "liger", but liger-kernel is not installed: {_EXTRA}')
    if model.layers == "liger" and not (runs_triton and traits.liger):
        raise InputError('model.layers is "liger", which needs a GPU and layers like those of Llama')
    if model.layers == "liger" and model.compile:
        raise InputError('model.compile fuses the layers itself, so it needs model.layers = "torch"')
    require_engine(engine, vllm)
    check_vllm_settings(recipe.rollout)
    _check_positions(config, engine, recipe.data.max_prompt_tokens + recipe.rollout.max_tokens)


def _check_positions(config: Any, engine: str, longest: int) -> None:
    positions, bounded = position_limit(config, engine)
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    require_one_rope(config, longest, limits := "data.max_prompt_tokens + rollout.max_tokens")
    if bounded and longest > positions:
        remedy = "lower them, or raise model.max_positions" if rope else "lower them"
        advice = f"{limits} is {longest:,}, past the model's {positions:,} positions: {remedy}"
        raise InputError("; ".join([advice, *paper_rope_advice(config)]))
