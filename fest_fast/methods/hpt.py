"""HPT: L_I + 0.3 * NLL of each demo whose group is all wrong, averaged over all demo prompts. No clip.

HPT-G adds PG(A) - e * Ent on the other demo prompts; B and Ent's token count are still the whole stream's.
Source: Hybrid Post-Training (arXiv 2509.04419), as a baseline of FEST (arXiv 2605.15012).
Departure: the authors' mean of NLL depends on their micro-batching, and comes out several times lighter.
"""

from ..metrics import Tally
from ..records import Part, Rollout
from .base import BASELINE, UNCLIPPED, Method


class HPT(Method):
    defaults = BASELINE | UNCLIPPED | {"loss.demo_coef": 0.3}
    uses_demos, demo_rollouts = True, "graded"

    def on_demos(self, part: Part, tally: Tally) -> None:
        failed = part.where(lambda group: group.all_wrong)
        self.imitate(failed.demos(self.recipe.loss.demo_coef / part.group_count))


class HPTG(HPT):
    demo_rollouts = "reinforced"

    def on_demos(self, part: Part, tally: Tally) -> None:
        super().on_demos(part, tally)
        self.reinforce(_solved(part), tally)

    def needs_old_logprobs(self, part: Part) -> list[Rollout]:
        return self._through_the_ratio(_solved(part) if part.stream == "demos" else part)


def _solved(part: Part) -> Part:
    return part.where(lambda group: not group.all_wrong)
