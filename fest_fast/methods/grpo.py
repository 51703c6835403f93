"""GRPO, the paper's "RL" baseline (arXiv 2605.15012): PG(A) - e * Ent on the problems.

Advantages are not divided by their deviation, and there is no KL term.
"""

from typing import Any, ClassVar

from ..batch import Update
from ..tally import Tally
from .base import Method


class GRPO(Method):
    defaults: ClassVar[dict[str, Any]] = {"optim.lr": 5e-6, "optim.final_lr": "constant"}

    def backward(self, update: Update, tally: Tally) -> None:
        self.reinforce(update.problems, tally)
