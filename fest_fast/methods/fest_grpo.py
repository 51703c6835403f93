"""FEST-GRPO (arXiv 2605.15012): L_I + mean over pairs of w * NLL(demo) + PG(-w) - e * Ent(their rollouts).

w = sigmoid(-z) carries no gradient.
Departures from the authors' code: entropy is a mean over the update, and demo tokens get no entropy bonus.
"""

import torch

from ..batch import Update
from ..tally import Tally
from .base import Method
from .pairs import Pairs


class FestGRPO(Method):
    uses_demos = uses_reference = clips_demo_rollouts = True

    def backward(self, update: Update, tally: Tally) -> None:
        self.reinforce(update.problems, tally)

        part, policy = update.demos, self.policy
        pairs = Pairs(part, policy, self.recipe.loss.betas)
        report = policy.policy_gradient(
            pairs.rollouts,
            lambda ratios, which: -pairs.weights(ratios, which),
            self.policy_scale(part),
            self.entropy_scale(part),
        )
        pull = pairs.summed_by_demo(pairs.weights(report.ratios))
        lengths = torch.tensor([len(demo.response) for demo in pairs.demos], device=policy.device)
        policy.likelihood_gradient(pairs.demos, pull / (lengths * part.rollout_count))

        report.add_to(tally, part.stream)
        pairs.add_to(tally, report.ratios)
