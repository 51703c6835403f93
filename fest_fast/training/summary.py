"""What a run says of itself before its first step."""

import shutil

from ..model.family_check import traits_of
from ..model.loading import paper_rope_advice, position_limit
from ..plan.devices import GIB
from ..run.folder import RunFolder
from .inputs import Inputs


def set_up_lines(inputs: Inputs) -> list[str]:
    recipe, config, suite, device = inputs.recipe, inputs.task.config, inputs.task.suite, inputs.device
    model, optim = recipe.model, recipe.optim
    offloaded = [("optimiser", optim.offload_optimizer), ("reference", optim.offload_reference)]
    lines = [
        f"{device.gpus} x {'cuda' if device.arch else 'cpu'} in {model.dtype}; kernels: {model.kernels}; "
        f"attention: {model.attention}; layers: {model.layers}; engine: {recipe.rollout.engine}",
        f"micro-batches of {optim.micro_batch_tokens:,} tokens; activations recomputed above "
        f"{optim.recompute_above:,}" + "".join(f"; {part} on the host" for part, on in offloaded if on),
    ]
    if model.lora_rank:
        away = "; the frozen weights leave the GPU for vLLM" if optim.offload_frozen else ""
        lines.append(f"LoRA of rank {model.lora_rank}{away}")
    if optim.shard:
        lines.append(f"sharded over {device.gpus} ranks by FSDP2")
    if not inputs.task.codec.has_template and recipe.data.template == "chat":
        lines.append("the tokenizer has no chat template, so prompts are plain text")
    if inputs.task.responder:
        own = filter(None, [recipe.rollout.environment, *recipe.rollout.tools])
        lines.append(f"up to {recipe.rollout.max_turns} turns, with {', '.join(own)}")
    positions, _ = position_limit(config, recipe.rollout.engine)
    if (longest := recipe.data.max_prompt_tokens + recipe.rollout.max_tokens) > positions:
        lines.append(f"warning: sequences may reach {longest:,} tokens, past the model's {positions:,}")
    lines += [*traits_of(config).summary, *paper_rope_advice(config), *inputs.streams.selection.summary]
    if not recipe.checkpoint.background:
        lines.append("a step waits for each checkpoint: see checkpoint.background")
    return lines + (suite.summary if suite else [])


def disk_line(inputs: Inputs, done: int) -> str:
    folder = RunFolder(inputs.recipe.out)
    parts = inputs.memory.disk(done=done)
    there = sum(path.stat().st_size for path in folder.checkpoints.glob("[0-9]*/*"))
    parts["checkpoints"] = max(parts["checkpoints"] - there, 0)
    needed, free = sum(parts.values()), shutil.disk_usage(folder.path).free
    each = ", ".join(f"{name} {size / GIB:,.1f}" for name, size in parts.items())
    line = (
        f"the run needs an estimated {needed / GIB:,.1f} GiB of disk ({each}), and {free / GIB:,.1f} are free"
    )
    remedy = "make room, or see log.compress_rollouts, log.rollouts_every and checkpoint.keep"
    return line if needed <= free else f"warning: {line}: {remedy}"
