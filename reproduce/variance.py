"""The noise in the gradient of FEST-GRPO's term on demo rollouts, with `loss.w_baseline` and without.

python -m reproduce.variance trains a real model a little, freezes it, and takes both on the same rollouts.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from fest_fast import train
from fest_fast.methods.fest import FestGRPOOnlyPG
from fest_fast.metrics import Tally
from fest_fast.records import Part

from .command import SAVED, about, write
from .equal_cost import lookup
from .equal_cost.protocol import ARMS, EVERY_RUN, TASKS

TRAINED_STEPS, UPDATES = 6, 192
_FROZEN = {"optim.lr": 0, "optim.updates_per_step": 1, "rollout.demo_prompts": 2, "loss.entropy_coef": 0}


def gradients_of(flags: dict[str, Any], rows: list[dict[str, Any]]) -> Tensor:
    """One for each step."""
    kept = []

    class Keeping(FestGRPOOnlyPG):
        uses_problems = False

        def on_demos(self, part: Part, tally: Tally) -> None:
            super().on_demos(part, tally)
            self.policy.wait_for_gradient()
            kept.append(self.policy.optimizer.gradient.clone())

    train("fest-grpo", flags, problems=rows, method=Keeping)
    return torch.stack(kept)


def moments(gradients: Tensor) -> dict[str, float]:
    """The summed variance, and the mean's squared norm, unbiased, with its jackknife standard error."""
    count, products = len(gradients), (gradients @ gradients.T).double()
    with_others = products.sum(1) - products.diagonal()
    square = with_others.sum() / (count * (count - 1))
    without_one = (with_others.sum() - 2 * with_others) / ((count - 1) * (count - 2))
    return {
        "variance": float(products.diagonal().mean() - square),
        "squared_mean": float(square),
        "standard_error": float(((count - 1) * without_one.var(correction=0)).sqrt()),
    }


def measure(folder: Path) -> dict[str, Any]:
    lookup.make_base(folder / "base")
    rows = lookup.problems("training", 512)
    flags = EVERY_RUN | TASKS["lookup"].settings | ARMS["fest-grpo"].settings
    flags |= {"model.path": folder / "base", "optim.lr": 5e-5}
    first = {"steps": TRAINED_STEPS, "checkpoint.every": TRAINED_STEPS, "out": folder / "trained"}
    trained = train("fest-grpo", flags | first, problems=rows)
    flags |= _FROZEN | {"start_from": trained.path, "steps": TRAINED_STEPS + UPDATES}
    plain, centred = (
        gradients_of(flags | {"loss.w_baseline": on, "out": folder / str(on)}, rows) for on in (False, True)
    )
    each = {"without": plain, "with": centred, "difference": plain - centred}
    return {name: moments(gradients) for name, gradients in each.items()}


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        print(json.dumps(write(SAVED / "variance.json", about() | measure(Path(name))), indent=1))
