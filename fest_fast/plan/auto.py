"""Replaces a recipe's every "auto" with what it means on a device, and refuses what cannot run there."""

import os
from importlib.util import find_spec
from typing import Any

from ..errors import InputError
from ..methods.registry import find_method
from ..model.attention import flash_module
from ..model.family_check import traits_of
from ..model.loading import paper_rope_advice, position_limit, require_one_rope, rope_of, rope_settings
from ..model.reference import teacher_config
from ..recipe.schema import Recipe
from ..rollout.vllm_arguments import check_vllm_settings
from ..verifier.grader import resolve_grading
from .devices import GIB, Device
from .memory import Memory
from .shape import Shape, cache_values

_CPU_CACHE = 8 * GIB
_EXTRA = 'pip install -e ".[gpu]" in the project\'s folder brings it'


def resolve(asked: Recipe, config: Any, device: Device, assume_installed: bool = False) -> Recipe:
    """For training. `assume_installed` is for planning a run on another machine."""
    on_gpu, traits, method = bool(device.arch), traits_of(config), find_method(asked.method)
    vllm, liger = (assume_installed or bool(find_spec(name)) for name in ("vllm", "liger_kernel"))
    flash = assume_installed or bool(flash_module(device.arch))
    if not (method.uses_problems or method.demo_rollouts != "none" or asked.eval.files):  # it never samples
        asked = asked.filled({"rollout.engine": "transformers"})
    recipe = _for_any_command(asked, on_gpu, vllm)
    model = recipe.model
    fuses_attention = on_gpu and model.dtype == "bfloat16" and traits.suits_flash
    fuses_layers = on_gpu and liger and traits.liger and not model.compile
    recipe = recipe.changed({"model.lora_alpha": model.lora_alpha or 2.0 * model.lora_rank}).filled(
        {
            "model.kernels": "triton" if on_gpu else "torch",
            "model.attention": ("flash" if flash else "varlen") if fuses_attention else "sdpa",
            "model.layers": "liger" if fuses_layers else "torch",
            "model.preflight": on_gpu,
            **rope_settings(config),
            "rollout.max_logprob_gap": 0.01 if model.dtype == "float32" else 0.2,
            "optim.final_lr": recipe.optim.lr / 2,
            "log.hang_minutes": max(30.0, 2 * recipe.reward.timeout / 60),
            "eval.max_tokens": recipe.rollout.max_tokens,
        }
    )
    _check_parts(recipe, config, on_gpu, flash=flash, liger=liger)

    shape = Shape.of(config, model.teacher)
    memory = Memory(shape, Memory(shape, recipe, device).fitted(), device)
    room = memory.sampling()["key-value cache"] if on_gpu else _CPU_CACHE
    return memory.recipe.filled(
        {
            "rollout.batch_size": _batch_size(room, memory.sequence_cache()),
            "checkpoint.background": memory.has_room_to_copy_a_checkpoint(),
        }
    )


def resolve_to_evaluate(asked: Recipe, config: Any, device: Device, longest_prompt: int) -> Recipe:
    """The settings that only training reads are left as they are."""
    positions, _ = position_limit(config, "transformers")
    most = min(asked.rollout.max_tokens, max(positions - longest_prompt, positions // 4))
    recipe = _for_any_command(asked, bool(device.arch), bool(find_spec("vllm")))
    recipe = recipe.filled({"rollout.tensor_parallel": 1, "eval.max_tokens": most})
    longest, value_size = longest_prompt + recipe.eval.max_tokens, 4 if recipe.model.dtype == "float32" else 2
    room = device.memory // 2 if device.arch else _CPU_CACHE  # the weights need room too
    return recipe.changed(
        {"data.max_prompt_tokens": longest_prompt, "rollout.max_tokens": recipe.eval.max_tokens}
    ).filled({"rollout.batch_size": _batch_size(room, longest * cache_values(config) * value_size)})


def _for_any_command(asked: Recipe, on_gpu: bool, has_vllm: bool) -> Recipe:
    dtype, engine = "bfloat16" if on_gpu else "float32", "vllm" if has_vllm else "transformers"
    recipe = resolve_grading(asked).filled({"model.dtype": dtype, "rollout.engine": engine})
    if recipe.rollout.engine != "vllm":
        recipe = recipe.filled({"rollout.tensor_parallel": 1})
    if recipe.rollout.engine == "vllm" and not has_vllm:
        raise InputError(f'rollout.engine is "vllm", but vLLM is not installed: {_EXTRA}')
    check_vllm_settings(recipe.rollout)
    return recipe


def _batch_size(room: int, sequence_bytes: int) -> int:
    """transformers copies its cache as it grows, so half of the room is all that it can use."""
    return min(max(room // 2 // sequence_bytes, 1), 256)


def _check_parts(recipe: Recipe, config: Any, on_gpu: bool, *, flash: bool, liger: bool) -> None:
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
    _check_positions(config, engine, longest := recipe.data.max_prompt_tokens + recipe.rollout.max_tokens)
    if model.teacher and longest > (most := position_limit(teacher_config(model.teacher), engine)[0]):
        raise InputError(f"sequences may reach {longest:,} tokens, past model.teacher's {most:,} positions")


def _check_positions(config: Any, engine: str, longest: int) -> None:
    positions, bounded = position_limit(config, engine)
    require_one_rope(config, longest, limits := "data.max_prompt_tokens + rollout.max_tokens")
    if bounded and longest > positions:
        remedy = "lower them, or raise model.max_positions" if rope_of(config) else "lower them"
        advice = f"{limits} is {longest:,}, past the model's {positions:,} positions: {remedy}"
        raise InputError("; ".join([advice, *paper_rope_advice(config)]))
