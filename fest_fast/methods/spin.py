"""SPIN: c * mean over pairs of -log sigmoid(z) - e * Ent(demo-prompt rollouts), which is FEST-DPO less L_I.

Source: the SPIN baseline of FEST (arXiv 2605.15012).
Departure from the first SPIN, as in FEST: ref stays the model before training. `loss.refresh_every` makes it
the last iteration's model instead.
"""

from typing import Any

from ..metrics import Tally
from ..records import Step
from .fest import FestDPO


class SPIN(FestDPO):
    uses_problems = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.recipe.loss.refresh_every:  # then it cannot be loaded again from model.path
            self.state |= {f"reference/{name}": x for name, x in self.policy.reference.weights.items()}

    def after_step(self, step: Step, tally: Tally) -> None:
        if (every := self.recipe.loss.refresh_every) and step.number % every == 0:
            self.policy.refresh_reference([prompt.demo for prompt in self.demos if prompt.demo])
