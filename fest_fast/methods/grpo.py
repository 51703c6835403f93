"""GRPO: L_I = PG(A) - e * Ent, on the problems. GRPO-G: L_I + PG(A) - e * Ent on the demo prompts too.

Source: the "RL" and "RL-G" baselines of FEST (arXiv 2605.15012). Neither reads a demo's text.
Departures from the first GRPO: advantages are not divided by their deviation, and there is no KL term.
"""

from ..metrics import Tally
from ..records import Part, Rollout
from .base import BASELINE, Method


class GRPO(Method):
    defaults = BASELINE


class GRPOG(GRPO):
    uses_demos, demo_rollouts = True, "reinforced"

    def on_demos(self, part: Part, tally: Tally) -> None:
        self.reinforce(part, tally)

    def needs_old_logprobs(self, part: Part) -> list[Rollout]:
        return self._through_the_ratio(part)
