"""`fest-fast plan`: will a recipe fit, and how long will it take."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..errors import InputError
from ..model.family_check import traits_of
from ..model.loading import load_config, paper_config, paper_rope_advice
from ..recipe.schema import PAPER_MODEL, Recipe
from ..recipe.values import as_toml
from ..terminal import printable, time_unit
from .auto import resolve
from .devices import GIB, NAMED, present
from .hours import GROWING_LENGTHS, TIED_SHARE, Estimate
from .memory import PLACEMENT_KEYS, Memory
from .shape import Shape

_MEMORY_KEYS = ("optim.micro_batch_tokens", "optim.recompute_above", *PLACEMENT_KEYS)
_PRICES = {
    "loss.keep_tied": ", for a noisier gradient",
    "model.grad_vocab": ", for an approximate gradient",
    "rollout.cut_loops": ", for a slightly different objective",
}


def print_plan(
    recipe: Recipe,
    name: str | None,
    gpus: int,
    mean_tokens: int | None,
    measure: Callable[[Recipe, Any], str],
) -> None:
    """`measure` tries a recipe on the GPU that is here."""
    limit = recipe.rollout.max_tokens
    if name is not None and name.lower() not in NAMED:
        raise InputError(f"--device must be one of {', '.join(NAMED)}, not {name!r}")
    if gpus < 1 or (mean_tokens is not None and not 0 < mean_tokens <= limit):
        raise InputError(
            f"--gpus must be 1 or more, and --mean-tokens between 1 and rollout.max_tokens ({limit})"
        )
    measures = name is None and torch.cuda.is_available()
    if measures:
        device = present(torch.device("cuda"), gpus)
    else:
        device = NAMED[(name or "gh200").lower()]._replace(gpus=gpus)
    config = paper_config() if recipe.model.path == PAPER_MODEL else load_config(recipe.model)
    if isinstance(recipe.model.max_positions, int):
        config.get_text_config().max_position_embeddings = recipe.model.max_positions
    resolved = resolve(recipe, config, device, assume_installed=not measures)
    memory = Memory(Shape.of(config, recipe.model.teacher), resolved, device)
    size = f"{memory.shape.parameters / 1e9:.2f}B parameters"
    print(printable(f"{recipe.method} on {recipe.model.path} ({size}), {gpus} x {device.name}"))
    about_the_model = [*traits_of(config).summary, *paper_rope_advice(config)]
    print(*about_the_model, *_memory_lines(memory), *_node_lines(memory, mean_tokens), "", sep="\n")
    if memory.shortfall() > 0:
        print(*_shortfall_lines(memory, recipe), sep="\n")
        return
    print(*_fit_lines(memory), sep="\n")
    if device.flops:
        schedule = {length * limit: share for length, share in GROWING_LENGTHS.items()}
        print("", *_hours_lines(Estimate(memory, {mean_tokens: 1.0} if mean_tokens else schedule)), sep="\n")
    if measures and not resolved.optim.shard:
        print("\n" + measure(resolved, config))


def _memory_lines(memory: Memory) -> list[str]:
    lines = [f"\nMemory of each GPU, estimated, in GiB ({memory.usable / GIB:.0f} usable)"]
    phases = {
        "always": memory.resident(),
        "in an update": memory.updating(),
        "in sampling": memory.sampling(),
        "on the host": memory.on_host(),
    }
    for phase, parts in phases.items():
        lines += [f"  {phase:<14}{part:<18}{size / GIB:7.1f}" for part, size in parts.items() if size > 0]
    peak = sum(memory.resident().values()) + sum(memory.updating().values())
    return [*lines, f"  {'peak of an update':<32}{peak / GIB:7.1f}"]


def _node_lines(memory: Memory, mean_tokens: float | None) -> list[str]:
    gpus, disk = memory.device.gpus, memory.disk(mean_tokens)
    needed, had = (gpus * size / GIB for size in (memory.host_peak(), memory.device.host_memory))
    return [
        f"Host memory for all {gpus} ranks: {needed:,.0f} GiB of {had:,.0f}",
        f"Disk: {sum(disk.values()) / GIB:,.0f} GiB; "
        + ", ".join(f"{part} {size / GIB:,.0f}" for part, size in disk.items()),
    ]


def _fit_lines(memory: Memory) -> list[str]:
    if memory.host_peak() > memory.device.host_memory:
        return ["It does not fit: the GPUs have room, but the host has not. Try optim.shard, or LoRA."]
    chosen = memory.recipe.values()
    return ["It fits, with", *(f"  {key} = {as_toml(chosen[key])}" for key in _MEMORY_KEYS)]


def _shortfall_lines(memory: Memory, asked: Recipe) -> list[str]:
    lines = [f"It does not fit: it is {memory.shortfall() / GIB:.1f} GiB short."]
    free = replace(memory, recipe=memory.recipe.changed(dict.fromkeys(_MEMORY_KEYS, "auto"))).fitted()
    if replace(memory, recipe=free).shortfall() <= 0:
        fixed = [key for key in _MEMORY_KEYS if asked.values()[key] not in ("auto", free.values()[key])]
        return [*lines, "It would with", *(f"  {key} = {as_toml(free.values()[key])}" for key in fixed)]
    advice = ['model.dtype = "bfloat16"'] * (memory.value_size == 4)
    advice += ["LoRA (model.lora_rank)"] * (not asked.model.lora_rank)
    advice += ["more GPUs", "a lower rollout.max_tokens", "a smaller model"]
    return [*lines, f"Try {', or '.join(advice)}."]


def _hours_lines(estimate: Estimate) -> list[str]:
    recipe, responses = estimate.recipe, sum(estimate.responses())
    means = ", then ".join(f"{mean:,.0f}" for mean in estimate.schedule)
    tokens = responses * sum(mean * share for mean, share in estimate.schedule.items())
    hours = estimate.hours()
    size, unit = time_unit(3600 * hours.total())
    scale = 3600 / size
    total = f"{scale * hours.total():.1f} {unit}"
    lines = [
        f"Assumed, in tokens: prompts of {estimate.prompt_tokens:,}, demos of {estimate.demo_tokens:,}, and "
        f"responses of {means} on average",
        f"A step samples {responses:,} responses, {tokens:,.0f} tokens; {TIED_SHARE:.0%} of groups tie",
        f"Time, an estimate and not a measurement: {total} for {recipe.steps} steps"
        + "; the data is not read here, so pass --steps for those of your epochs" * bool(recipe.epochs),
        *(f"  {phase:<10}{part:<32}{scale * each:7.1f}" for (phase, part), each in hours.items()),
    ]
    for (key, value), saved in estimate.savings().most_common(1):
        if saved >= hours.total() / 100:
            lever, price = f"{key} = {as_toml(value)}", _PRICES.get(key, "")
            lines.append(
                f"The largest lever that is off: {lever} would save about {scale * saved:.1f} {unit}{price}"
            )
    return lines
