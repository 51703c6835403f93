"""FEST, which pairs each demo i with each rollout j of its prompt, and its three ablations.

    z_ij = beta_ij * (R(demo i) - R(rollout j))        w_ij = sg(sigmoid(-z_ij))

    FEST-GRPO = L_I + mean over pairs of w * NLL(demo) + PG(A = -w) - e * Ent(their rollouts)
    FEST-DPO  = L_I + c * mean over pairs of -log sigmoid(z)        - e * Ent(their rollouts)

With `loss.w_baseline`, A = b - w, where b is the last update's mean of w.

Source: arXiv 2605.15012.
Departures from the authors' code: entropy is a mean over the update, and demo tokens get no entropy bonus.
"""

import math
from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import Tensor

from ..metrics import Tally
from ..model.pair_gradient import Pairs, pair_gradient
from ..records import Part, Rollout, Trace
from .base import Method
from .grpo import GRPOG


class Fest(Method):
    """A subclass writes `loss`. The policy chooses the passes, and adds -e * Ent."""

    uses_demos, uses_reference, trains_demos = True, True, True

    def loss(self, part: Part, pairs: Pairs, beta: Tensor) -> Tensor:
        raise NotImplementedError

    def on_demos(self, part: Part, tally: Tally) -> None:
        by_demo = self._betas_by_demo(part)
        betas = torch.tensor([x for own in by_demo.values() for x in own.values()], device=self.policy.device)
        trained: set[Trace] = set(by_demo) if self.trains_demos else set()
        if trains_rollouts := self.demo_rollouts != "graded":
            trained.update(self._unmasked(part))

        def loss(pairs: Pairs) -> Tensor:
            return self.loss(part, pairs, betas[pairs.which])

        margins, report = pair_gradient(self.policy, by_demo, loss, trained, self.entropy_scale(part))
        if trains_rollouts:
            report.add_to(tally, part.stream)
        tally.add_values("z", (betas * margins).tolist())
        tally.add_values("w", torch.sigmoid(-betas * margins).tolist())

    def while_grading(self, demos: list[Part]) -> None:
        """Rewards only pick beta, so the passes that feed R and rho need none."""
        self.policy.score_reference([rollout for part in demos for rollout in part.rollouts])
        self.policy.score_old([rollout for part in demos[1:] for rollout in self.needs_old_logprobs(part)])

    def _betas_by_demo(self, part: Part) -> dict[Trace, dict[Rollout, float]]:
        all_wrong, wrong, right = self.recipe.loss.betas
        betas: dict[Trace, dict[Rollout, float]] = defaultdict(dict)  # a demo may come up twice in an update
        for group in part.groups:
            if demo := group.prompt.demo:
                if_wrong = all_wrong if group.all_wrong else wrong
                betas[demo] |= {rollout: right if rollout.right else if_wrong for rollout in group.rollouts}
        return betas


class FestGRPO(Fest):
    demo_rollouts = "reinforced"

    def loss(self, part: Part, pairs: Pairs, beta: Tensor) -> Tensor:
        z = beta * pairs.margins
        w = torch.sigmoid(-z).detach()
        weighted_nll = pairs.likelihood_loss(w / (pairs.demo_lengths * part.rollout_count))
        b = self.state.get("b", 0.5) if self.recipe.loss.w_baseline else 0
        return weighted_nll + self.policy_scale(part) * pairs.policy_loss(b - w)

    def after_update(self, tally: Tally) -> None:
        # This update's own mean would depend on the rollouts that it weighs, and so bias the gradient.
        if self.recipe.loss.w_baseline and math.isfinite(w := tally.summary()["w"]):
            self.state["b"] = w


class FestDPO(Fest):
    defaults = {"loss.betas": (0.1, 0.01, 0.01)}
    demo_rollouts = "trained"

    def loss(self, part: Part, pairs: Pairs, beta: Tensor) -> Tensor:
        z, per_pair = beta * pairs.margins, self.recipe.loss.dpo_coef / part.rollout_count
        # z has no gradient through R(demo), where the slope of -log sigmoid(z) is -beta * w.
        w = torch.sigmoid(-z).detach()
        return -per_pair * F.logsigmoid(z).sum() + pairs.likelihood_loss(per_pair * beta * w)


class FestGRPOOnlyNLL(FestGRPO):
    """L_I + mean over pairs of w * NLL."""

    demo_rollouts = "graded"


class FestGRPOOnlyPG(FestGRPO):
    """L_I + PG(-w) - e * Ent."""

    trains_demos = False


class FestGRPOFixed(GRPOG):
    """L_I + 0.1 * mean of NLL + PG(A) - e * Ent, at FEST's learning rate, with no weight that decays."""

    defaults = {"loss.demo_coef": 0.1}

    def on_demos(self, part: Part, tally: Tally) -> None:
        self.imitate(part.demos(self.recipe.loss.demo_coef / part.group_count))
        self.reinforce(part, tally)
