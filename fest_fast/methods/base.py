"""What the trainer asks of a method, and the terms that several of them share."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from ..errors import InputError
from ..metrics import Tally
from ..recipe.schema import Recipe
from ..records import Group, Part, Prompt, Rollout, Step, Trace

if TYPE_CHECKING:
    from ..model.policy import Policy

# Not sampled; used for their rewards or R alone; given a gradient; put through the clipped ratio.
DEMO_ROLLOUTS = ("none", "graded", "trained", "reinforced")

BASELINE = {"optim.lr": 5e-6, "optim.final_lr": "constant"}
UNCLIPPED = {"loss.clip_low": float("inf"), "loss.clip_high": float("inf")}


Advantages = Callable[[Group], list[float]]  # one for each rollout


def centred_rewards(group: Group) -> list[float]:
    return advantages_of([rollout.reward for rollout in group.rollouts], "centred")


def advantages_of(rewards: list[float], kind: str) -> list[float]:
    if len(set(rewards)) == 1:  # their mean might round to something else
        return [0.0] * len(rewards)
    mean, spread = fmean(rewards), stdev(rewards) + 1e-4 if kind == "standardised" else 1
    return [(reward - mean) / spread for reward in rewards]


class Method:
    """An update's loss is the term of `on_problems` plus that of `on_demos`.

    Each adds its gradient for this rank's groups, divides only by the part's counts, and changes no state:
    it is run again if memory runs out.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}  # recipe values that differ for this method
    settings: ClassVar[Mapping[str, Any]] = {}  # its own, with their defaults: `recipe.own` has their values
    uses_problems: ClassVar[bool] = True
    uses_demos: ClassVar[bool] = False
    demo_rollouts: ClassVar[str] = "none"
    uses_reference: ClassVar[bool] = False
    uses_extra_updates: ClassVar[bool] = False
    uses_teacher: ClassVar[bool] = False

    def __init__(self, recipe: Recipe, policy: "Policy", demos: Sequence[Prompt]) -> None:
        self.recipe, self.policy, self.demos = recipe, policy, demos
        self.state: dict[str, Any] = {}  # tensors and JSON values, saved with each checkpoint

    def on_problems(self, part: Part, tally: Tally) -> None:
        """L_I."""
        self.reinforce(part, tally)

    def on_demos(self, part: Part, tally: Tally) -> None:
        """The method's own term."""

    def after_update(self, tally: Tally) -> None:
        """With what all ranks tallied in one of a step's updates. It may change `state`."""

    def after_step(self, step: Step, tally: Tally) -> None:
        """Every rank sees the whole step here, so this is the place to change `state`."""

    def while_grading(self, demos: list[Part]) -> None:
        """For passes that need no reward, on each update's demo prompts. It too may be run again."""

    def needs_old_logprobs(self, part: Part) -> list[Rollout]:
        """The rollouts that will be put through the ratio."""
        if part.stream == "demos":
            return self._unmasked(part) if self.demo_rollouts == "reinforced" else []
        # A subclass's own term may give any rollout an advantage.
        is_ours = (type(self).on_problems, type(self).reinforce) == (Method.on_problems, Method.reinforce)
        return self._through_the_ratio(part) if is_ours else part.rollouts

    def reinforce(self, part: Part, tally: Tally, advantages: Advantages | None = None) -> None:
        """PG(A) - e * Ent. By default A is what `loss.advantage` makes of the rewards."""
        scale, entropy_scale, kl_coef = self.policy_scale(part), self.entropy_scale(part), self._kl_coef(part)
        for weight, own in self._trained(part, advantages).items():
            each = torch.tensor(list(own.values()), device=self.policy.device)
            report = self.policy.policy_gradient(
                list(own), each, weight * scale, weight * entropy_scale, kl_coef, self._teacher_coef(part)
            )
            report.add_to(tally, part.stream, weight)
            for name in ["kl"] * bool(kl_coef) + ["teacher_kl"] * bool(self._teacher_coef(part)):
                total = float(getattr(report, name))
                tally.add_share(f"problems/{name}", weight * total, weight * report.tokens)

    def shaped_rewards(self, group: Group) -> list[float]:
        """What the advantages are made of: each reward, less any length penalty."""
        last, limit = self.recipe.loss.overlong_tokens, self.recipe.rollout.max_tokens
        # A loop that was cut early has met its limit, and must not do better than a long answer.
        over = (last if x.cut_off else max(x.token_count + last - limit, 0) for x in group.rollouts)
        return [x.reward - (n / last if last else 0) for x, n in zip(group.rollouts, over, strict=True)]

    def imitate(self, weights: Mapping[Trace, float]) -> None:
        """The sum over demos of weight * NLL."""
        per_token = [weight / demo.token_count for demo, weight in weights.items()]
        self.policy.likelihood_gradient(list(weights), torch.tensor(per_token, device=self.policy.device))

    def policy_scale(self, part: Part, trace: Trace | None = None) -> float:
        """s / D. If D has a length in it, `policy_gradient` divides by that; other terms pass `trace`."""
        self._require_rollouts(part)
        divisors = {
            "limit": part.rollout_count * self.recipe.rollout.max_tokens,
            "tokens": self._trained_tokens(part),
            "sequences": part.rollout_count * (trace.token_count if trace else 1),
        }
        return self.recipe.loss.policy_scale / divisors[self.recipe.loss.average]

    def entropy_scale(self, part: Part) -> float:
        """e / the tokens inside the stream's loss masks."""
        self._require_rollouts(part)
        return self.recipe.loss.entropy_coef / self._trained_tokens(part)

    def _require_rollouts(self, part: Part) -> None:
        if not part.rollout_count:
            raise InputError(
                'the method uses rollouts of demo prompts, so it needs demo_rollouts other than "none"'
            )

    def _advantages(self, group: Group) -> list[float]:
        return advantages_of(self.shaped_rewards(group), self.recipe.loss.advantage)

    def _trained(self, part: Part, advantages: Advantages | None) -> dict[float, dict[Rollout, float]]:
        """The rollouts that get a gradient, with their A, by weight. The rest still count in B."""
        trained: dict[float, dict[Rollout, float]] = defaultdict(dict, {1.0: {}})
        has_other_term = self.recipe.loss.entropy_coef or self._all_have_a_ratio(part)
        unmasked = set(self._unmasked(part))
        for group in part.groups:
            each = (advantages or self._advantages)(group)
            weight = 1.0 if any(each) else group.tied_weight
            for rollout, advantage in zip(group.rollouts, each, strict=True):
                if weight and (advantage or has_other_term) and rollout in unmasked:
                    trained[weight][rollout] = advantage
        return trained

    def _through_the_ratio(self, part: Part, advantages: Advantages | None = None) -> list[Rollout]:
        trained = self._trained(part, advantages).values()
        return [rollout for own in trained for rollout, a in own.items() if a or self._all_have_a_ratio(part)]

    def _all_have_a_ratio(self, part: Part) -> bool:
        return bool(self._kl_coef(part) or self._teacher_coef(part))

    def _teacher_coef(self, part: Part) -> float:
        return 0.0

    def _kl_coef(self, part: Part) -> float:
        return self.recipe.loss.kl_coef if part.stream == "problems" else 0.0

    def _masks_cut_off(self, part: Part) -> bool:
        has_policy_gradient = part.stream == "problems" or self.demo_rollouts == "reinforced"
        return self.recipe.loss.mask_cut_off and has_policy_gradient

    def _unmasked(self, part: Part) -> list[Rollout]:
        return [rollout for rollout in part.rollouts if not (rollout.cut_off and self._masks_cut_off(part))]

    def _trained_tokens(self, part: Part) -> int:
        masked = part.cut_off_token_count if self._masks_cut_off(part) else 0
        return max(part.token_count - masked, 1)
