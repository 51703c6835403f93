"""FEST-GRPO beside GRPO and SFT on recipe.toml, on one CPU thread. docs/reproduce.md has the results.

In this folder: python experiment.py
"""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from warehouse import write_data

from fest_fast import train

SEEDS = (1, 2, 3)
METHODS: dict[str, dict[str, Any]] = {
    "fest-grpo": {},  # 24 rollouts a step
    # As many. While no rollout earns a reward, the entropy bonus alone would wreck the model.
    "grpo": {"rollout.group_size": 6, "loss.entropy_coef": 0},
    "sft": {"loss.policy_scale": 4},  # none; that is the default, since it has no policy gradient
}
QUIET = {"checkpoint.every": 0, "log.tensorboard": False}


def measure(method: str, seed: int, out: Path) -> dict[str, Any]:
    start = time.process_time()
    metrics = train(
        "recipe.toml", METHODS[method] | QUIET | {"method": method, "seed": seed, "out": out}
    ).metrics
    return {
        "method": method,
        "seed": seed,
        "held_out": metrics[-1]["eval/avg"],
        "tokens": sum(line["tokens"] for line in metrics),
        "cpu_seconds": round(time.process_time() - start),
        "rewards": [line.get("problems/reward") for line in metrics],
        "calls": [line.get("problems/tool_calls") for line in metrics],
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    write_data(Path())
    lines = []
    for seed in SEEDS:
        for method in METHODS:
            with TemporaryDirectory() as folder:
                lines.append(json.dumps(measure(method, seed, Path(folder, "run"))))
            Path("results.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
