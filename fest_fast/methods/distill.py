"""On-policy distillation: L_I, with each token's advantage raised by k * sg(log p_teacher - log p_old).

On-policy, that is a gradient of the reverse KL from the teacher at each token. k is `loss.demo_coef`.
"""

from ..records import Part
from .base import BASELINE, Method


class Distill(Method):
    defaults = BASELINE
    uses_teacher = True

    def _teacher_coef(self, part: Part) -> float:
        return self.recipe.loss.demo_coef if part.stream == "problems" else 0.0
