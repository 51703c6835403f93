"""What the trainer asks of a method, and the loss on problems that all of them share."""

from abc import ABC, abstractmethod
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from ..batch import Group, Part, Rollout, Update, rollouts_of
from ..recipe import Recipe
from ..tally import Tally

if TYPE_CHECKING:
    from ..policy.policy import Policy


class Method(ABC):
    defaults: ClassVar[dict[str, Any]] = {}  # recipe values that differ for this method
    uses_demos: ClassVar[bool] = False
    uses_reference: ClassVar[bool] = False
    clips_demo_rollouts: ClassVar[bool] = False

    def __init__(self, recipe: Recipe, policy: "Policy") -> None:
        self.recipe, self.policy = recipe, policy

    @abstractmethod
    def backward(self, update: Update, tally: Tally) -> None:
        """Adds this update's gradient to the policy's."""

    def needs_old_logprobs(self, update: Update) -> list[Rollout]:
        """The rollouts that `backward` will put through the clipped ratio."""
        demo_groups = update.demos.groups if self.clips_demo_rollouts else []
        return rollouts_of(self._with_gradient(update.problems) + demo_groups)

    def reinforce(self, part: Part, tally: Tally) -> None:
        """PG(A) - e * Ent, where A is the reward less its group's mean."""
        groups = self._with_gradient(part)
        advantages = torch.tensor([a for group in groups for a in _centred(group)], device=self.policy.device)
        report = self.policy.policy_gradient(
            rollouts_of(groups), advantages, self.policy_scale(part), self.entropy_scale(part)
        )
        report.add_to(tally, part.stream)

    def policy_scale(self, part: Part) -> float:
        """s / (B * M)."""
        return self.recipe.loss.policy_scale / (part.rollout_count * self.recipe.rollout.max_tokens)

    def entropy_scale(self, part: Part) -> float:
        return self.recipe.loss.entropy_coef / part.token_count

    def _with_gradient(self, part: Part) -> list[Group]:
        """With no entropy bonus, equal rewards give none. Such a group still counts in B."""
        bonus = self.recipe.loss.entropy_coef
        return [group for group in part.groups if bonus or len({r.reward for r in group.rollouts}) > 1]


def _centred(group: Group) -> list[float]:
    mean = fmean(rollout.reward for rollout in group.rollouts)
    return [rollout.reward - mean for rollout in group.rollouts]
