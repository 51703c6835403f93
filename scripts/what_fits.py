"""Rewrites the table of what fits on which node in docs/gh200.md: python scripts/what_fits.py"""

from functools import cache
from pathlib import Path
from typing import Any

from fest_fast.model.loading import paper_config
from fest_fast.plan.auto import resolve
from fest_fast.plan.devices import NAMED
from fest_fast.plan.memory import Memory
from fest_fast.plan.shape import Shape
from fest_fast.recipe.schema import Recipe

PAGE = Path(__file__).parents[1] / "docs/gh200.md"
_SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
QWEN = {
    "1.5B": {},
    "7B": dict(zip(_SIZES, (3584, 18_944, 28, 28, 4), strict=True)),
    "14B": dict(zip(_SIZES, (5120, 13_824, 48, 40, 8), strict=True)),
    "32B": dict(zip(_SIZES, (5120, 27_648, 64, 40, 8), strict=True)),
}
NODES = (("gh200", 1), ("gh200", 2), ("gh200", 4), ("h100", 8), ("h200", 8))


@cache
def _model(size: str) -> tuple[Any, Shape]:
    untied = {"vocab_size": 152_064, "tie_word_embeddings": False} if QWEN[size] else {}
    config = paper_config(**QWEN[size], **untied)
    return config, Shape.of(config)


def verdict(size: str, lora_rank: int, name: str, gpus: int) -> str:
    (config, shape), device = _model(size), NAMED[name]._replace(gpus=gpus)
    recipe = resolve(Recipe().changed({"model.lora_rank": lora_rank}), config, device, assume_installed=True)
    memory, optim = Memory(shape, recipe, device), recipe.optim
    if memory.shortfall() > 0 or memory.host_peak() > device.host_memory:
        return "no"
    means = {
        "sharded": optim.shard,
        f"TP {recipe.rollout.tensor_parallel}": recipe.rollout.tensor_parallel != 1,
        "offloaded": optim.offload_optimizer or optim.offload_reference,
        "frozen weights on the host": optim.offload_frozen,
    }
    return ", ".join(way for way, used in means.items() if used) or "yes"


def page_with_table() -> str:
    rows = [
        ["Qwen2.5's shape", *(f"{gpus} {name.upper()}" for name, gpus in NODES)],
        ["---"] * (1 + len(NODES)),
    ]
    for size in QWEN:
        for rank, how in ((0, "in full"), (16, "LoRA")):
            rows.append([f"{size}, {how}", *(verdict(size, rank, *node) for node in NODES)])
    before, _, rest = PAGE.read_text().partition("<!-- fits -->\n")
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{before}<!-- fits -->\n{table}{rest[rest.index('<!-- end -->') :]}"


if __name__ == "__main__":
    PAGE.write_text(page_with_table())
