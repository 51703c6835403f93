"""The second half of a step: its updates, with each rank's share of them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..distributed.ranks import Ranks
from ..errors import Diverged, InputError, RunError
from ..methods import Method
from ..methods.state import MethodState
from ..metrics import Meter, Tally, timed
from ..model.optimizer import Optimizer
from ..model.policy import Policy
from ..model.sharding import local
from ..model.weights import Weights
from ..recipe.schema import LossSettings
from ..records import PROBE_TOKENS, Group, Part, Prompt, Sampled, Step, Trace, Update, equal_parts
from ..rollout.engine import NOT_FINITE

Term = Callable[[Part, Tally], None]  # adds its gradient on a part
_KEEP_TIED = 7  # keeps these draws apart from the streams'


@dataclass
class Learner:
    loss: LossSettings
    updates_per_step: int
    seed: int
    max_logprob_gap: float
    logs_terms_apart: bool
    ranks: Ranks
    meter: Meter
    method: Method
    policy: Policy
    optimizer: Optimizer
    weights: Weights
    is_updating: bool = False  # the weights are between two steps' states

    @timed("old_logprobs")
    def score_while_grading(self, groups: Sampled) -> None:
        """The passes that need no reward. They keep nothing on a demo, since the step may yet be dropped."""
        self._check_engine([group for stream in groups.values() for group in stream if group.is_probe])
        demos = [self._deal([], part).demos for part in self._equal_parts(groups["demos"])]
        self.policy.shrinking_to_fit(partial(self.method.while_grading, demos))

    def split(self, step: int, groups: Sampled) -> list[Update]:
        """Into equal updates, by whole groups."""
        problems, share = groups["problems"], self.loss.keep_tied
        draws = np.random.default_rng([self.seed, _KEEP_TIED, step]).random(len(problems)).tolist()
        problems = [
            replace(group, tied_weight=(draw < share) / share) if group.tied else group
            for group, draw in zip(problems, draws, strict=True)
        ]
        return list(map(self._deal, self._equal_parts(problems), self._equal_parts(groups["demos"])))

    @timed("old_logprobs")
    def score_old(self, updates: list[Update]) -> None:
        """The first update is on-policy, and needs none."""
        needed = [
            r for update in updates[1:] for part in update for r in self.method.needs_old_logprobs(part)
        ]
        self.policy.shrinking_to_fit(
            partial(self.policy.score_old, [r for r in needed if r.old_logprobs is None])
        )

    def update(self, step: int, update: Update) -> None:
        self.policy.has_moved, self.is_updating = self.is_updating, True
        terms = [(self.method.on_problems, update.problems), (self.method.on_demos, update.demos)]
        self._add_up(*self._backward(terms, apart=self.logs_terms_apart))
        self._apply("grad_norms", partial(self.optimizer.update, step))

    def after_step(self, step: int, groups: Sampled) -> None:
        self.method.after_step(
            Step(step, groups["problems"], groups["demos"], self._extra_update), self.meter.tally
        )
        with self.ranks.failing_together():
            MethodState(self.method).state_dict()  # one that cannot be saved is better refused now
        self._share_reference_scores(groups["demos"])
        self.meter.values["lr"] = self.optimizer.learning_rate(step)
        self.meter.values["micro_batch_tokens"] = min(self.ranks.gather(self.policy.micro_batch_tokens))
        self.is_updating = False

    def require_finite_weights(self) -> None:
        """Before they are saved. Any other time, the next step finds out."""
        norms = [local(x.detach()).norm() for x in self.policy.model.parameters() if x.requires_grad]
        if not all(self.ranks.gather(bool(torch.stack(norms).isfinite().all()))):
            self.ranks.leave_together(Diverged(NOT_FINITE))

    @timed("backward")
    def _backward(
        self, terms: Sequence[tuple[Term, Part]], apart: bool = False
    ) -> tuple[Tally, dict[str, Tensor | None]]:
        """Leaves this rank's gradient in the optimiser. `apart` also keeps the first term's."""

        def from_nothing() -> tuple[Tally, dict[str, Tensor | None]]:
            self.optimizer.zero_gradient()
            tally, kept = Tally(), dict[str, Tensor | None]()
            sequences = sum(part.rollout_count or part.group_count for _, part in terms)
            for term, part in terms:
                if part.group_count:
                    with self.policy.adding_router_loss(_shares(part, sequences)):
                        term(part, tally)
                    if apart:
                        self.policy.wait_for_gradient()
                        kept[part.stream] = None if kept else self.optimizer.gradient.clone()
            return tally, kept

        return self.policy.shrinking_to_fit(from_nothing)

    @timed("optimizer")
    def _add_up(self, seen: Tally, kept: dict[str, Tensor | None]) -> None:
        for each in self.ranks.gather(seen):
            self.meter.tally.merge(each)
        self.optimizer.add_up(self.optimizer.gradient)
        if (first := next(iter(kept.values()), None)) is not None:
            self.optimizer.add_up(first)
            for stream in kept:  # the second term's gradient is the whole less the first's
                self.meter.tally.append(f"grad_norms/{stream}", self.optimizer.norm_of(first))
                first.sub_(self.optimizer.gradient)

    @timed("optimizer")
    def _apply(self, name: str, optimizer_step: Callable[[], tuple[float, bool]]) -> None:
        norm, skipped = optimizer_step()
        self.meter.tally.append(name, norm)
        self.meter.tally.count("skipped_updates", skipped)

    def _extra_update(self, demos: Sequence[Prompt], term: Term, frozen: Collection[str] = ()) -> None:
        if not self.method.uses_extra_updates:
            raise InputError("the method makes an extra update, so it needs uses_extra_updates = True")
        self._add_up(*self._backward([(term, self._deal([], [Group(prompt, []) for prompt in demos]).demos)]))
        self._apply("extra_grad_norms", partial(self.optimizer.extra_update, frozen))

    def _equal_parts(self, groups: list[Group]) -> list[list[Group]]:
        return equal_parts(groups, self.updates_per_step)

    def _deal(self, problems: list[Group], demos: list[Group]) -> Update:
        """This rank's share of an update. Demo prompts go first, so that their share depends on no reward."""
        trains_tied = self.loss.entropy_coef or self.loss.kl_coef or self.policy.fused.traits.router_coef
        costs = [g.tokens() if not g.tied or (trains_tied and g.tied_weight) else 0 for g in problems]
        loads = [0.0] * self.ranks.count
        shares = self.ranks.deal([group.tokens() for group in demos], loads), self.ranks.deal(costs, loads)
        own_demos, own_problems = (share[self.ranks.rank] for share in shares)
        return Update(
            replace(Part.of("problems", problems), groups=[problems[place] for place in own_problems]),
            replace(Part.of("demos", demos), groups=[demos[place] for place in own_demos]),
        )

    def _share_reference_scores(self, groups: list[Group]) -> None:
        """A score's last bits depend on what it was packed with, so every rank keeps the same one."""
        if self.ranks.count > 1 and self.method.uses_reference:
            demos = [group.prompt.demo for group in groups if group.prompt.demo]
            new = self.policy.newly_scored
            mine = {
                n: d.ref_logprobs.to("cpu", copy=True)
                for n, d in enumerate(demos)
                if d in new and d.ref_logprobs is not None
            }
            for scores in self.ranks.gather(mine):
                for n, logprobs in scores.items():
                    demos[n].ref_logprobs = logprobs.to(self.policy.device)
        self.policy.newly_scored.clear()

    def _check_engine(self, probes: list[Group]) -> None:
        """A large mean of |engine's log p - ours|, on any rank's own engine, stops the run."""
        rollouts = [rollout for group in probes for rollout in group.rollouts]
        starts = [Trace(rollout.prompt, rollout.response[:PROBE_TOKENS]) for rollout in rollouts]
        ours = self.policy.shrinking_to_fit(partial(self.policy.logprobs, starts))
        theirs = [rollout.engine_logprobs for rollout in rollouts if rollout.engine_logprobs is not None]
        gaps = [(x.cpu() - y[:PROBE_TOKENS]).abs() for x, y in zip(ours, theirs, strict=True)]
        totals = self.ranks.gather((float(torch.cat(gaps).sum()) if gaps else 0.0, sum(map(len, gaps))))
        tokens, limit = sum(count for _, count in totals), self.max_logprob_gap
        self.meter.values["logprob_gap"] = sum(total for total, _ in totals) / tokens if tokens else None
        if not np.isfinite(worst := np.max([total / max(count, 1) for total, count in totals])):
            self.ranks.leave_together(Diverged(NOT_FINITE))
        if worst > limit:
            self.ranks.leave_together(
                RunError(
                    f"the engine's log-probs differ from the trainer's by {worst:.3g} a token, over "
                    f"rollout.max_logprob_gap ({limit}): it is sampling from stale or broken weights"
                )
            )


def _shares(part: Part, sequences: int) -> dict[Trace, float]:
    """Of a mean over an update's sequences, which are a prompt's rollouts, or with none its demo."""
    if not part.rollout_count:
        return part.demos(1 / sequences)
    return {rollout: group.tied_weight / sequences for group in part.groups for rollout in group.rollouts}
