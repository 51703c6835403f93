"""LUFFY: L_I + n/(n+1) * PG(A) - e * Ent on the demo prompts' rollouts + a shaped term on the demo. No clip.

The demo joins its group of n with r = 1, so A = r - (sum of r + 1) / (n + 1). Its term is
-n/(n+1) * s/(B * M) * A * sum over its tokens of p / (p + 0.1), with gradient through p.
Source: the LUFFY baseline of FEST (arXiv 2605.15012).
Departure from the first LUFFY, as in FEST: only the shots have a demo; the problems get plain L_I.
"""

from torch import Tensor

from ..metrics import Tally
from ..records import Group, Part, Rollout, Trace
from .base import BASELINE, UNCLIPPED, Method, advantages_of

_GAMMA = 0.1


class WithShapedDemos(Method):
    uses_demos = True

    def shaped_weights(self, part: Part) -> dict[Trace, float]:
        weights = part.demos(lambda group: self.joint_advantages(group)[-1])
        return {demo: weight * self.policy_scale(part, demo) for demo, weight in weights.items()}

    def joint_advantages(self, group: Group) -> list[float]:
        """n/(n+1) * A of each rollout, and last of the demo."""
        n, rewards = len(group.rollouts), self.shaped_rewards(group)
        of_the_demo = max(1, self.recipe.reward.right_at, *rewards)  # on any scale, it is never pushed away
        return [n / (n + 1) * a for a in advantages_of([*rewards, of_the_demo], self.recipe.loss.advantage)]


class LUFFY(WithShapedDemos):
    defaults = BASELINE | UNCLIPPED
    demo_rollouts = "reinforced"

    def on_demos(self, part: Part, tally: Tally) -> None:
        self.reinforce(part, tally, self._of_rollouts)
        weights = self.shaped_weights(part)
        self.policy.token_gradient(list(weights), lambda demo, logprobs, _: -weights[demo] * shaped(logprobs))

    def needs_old_logprobs(self, part: Part) -> list[Rollout]:
        return self._through_the_ratio(part, self._of_rollouts if part.stream == "demos" else None)

    def _of_rollouts(self, group: Group) -> list[float]:
        return self.joint_advantages(group)[:-1]


def shaped(logprobs: Tensor) -> Tensor:
    p = logprobs.exp()
    return (p / (p + _GAMMA)).sum()
