"""The second half of a step: its updates, with each rank's share of them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..distributed.ranks import Ranks
from ..errors import Diverged, InputError, RunError
from ..methods.registry import find_method
from ..methods.state import MethodState
from ..metrics import Meter, Tally, timed
from ..model.grad_vocab import MOST_LEFT_OUT
from ..model.lora import add_adapters, layers_to_adapt
from ..model.policy import Policy
from ..model.preflight import run_worst_case
from ..model.sharding import local
from ..model.weights import Weights, empty_copy
from ..recipe.schema import Recipe
from ..records import PROBE_TOKENS, Group, Part, Prompt, Sampled, Step, Trace, Update, equal_parts
from ..rollout.engine import NOT_FINITE

Term = Callable[[Part, Tally], None]  # adds its gradient on a part
_KEEP_TIED = 7  # keeps these draws apart from the streams'


class Learner:
    def __init__(
        self,
        recipe: Recipe,
        ranks: Ranks,
        model: Any,
        demos: Sequence[Prompt] = (),
        say: Callable[[str], None] = print,
        teacher: Any = None,
    ) -> None:
        """Takes over a model, and any teacher, as they were loaded."""
        self.recipe, self.ranks, self.meter, self._demos = recipe, ranks, Meter(ranks.device), demos
        self._say = say
        method, plain = find_method(recipe.method), empty_copy(model)
        if recipe.model.lora_rank:
            add_adapters(model, layers_to_adapt(model, recipe.model.lora_targets), recipe.model, recipe.seed)
        unsharded = empty_copy(model) if recipe.optim.shard else None
        self.policy = Policy(model, recipe, ranks, method.uses_reference, method.uses_extra_updates, teacher)
        self.optimizer, self.method = self.policy.optimizer, method(recipe, self.policy, demos)
        self.weights = Weights(
            model, getattr(torch, recipe.model.dtype), ranks.device, masters=self.optimizer.masters,
            plain=plain, unsharded=unsharded, offloads_frozen=recipe.optim.offload_frozen,
        )  # fmt: skip
        self.is_updating = False  # the weights are between two steps' states
        self._unscored: set[Trace] = set()  # the step's demos that had no reference score when it began

    def restart_method(self) -> None:
        """After weights were loaded from another run, since a method may note them as it is made."""
        self.method = type(self.method)(self.recipe, self.policy, self._demos)

    def try_worst_case(self) -> int:
        """The tokens of the fullest micro-batch, once it fits."""
        return self.policy.shrinking_to_fit(partial(run_worst_case, self.policy, self.recipe))

    @timed("old_logprobs")
    def score_while_grading(self, groups: Sampled) -> None:
        """The passes that need no reward. They keep nothing on a demo, since the step may yet be dropped."""
        self._unscored = {demo for demo in _demos_of(groups["demos"]) if demo.ref_logprobs is None}
        self._check_engine([group for stream in groups.values() for group in stream if group.is_probe])
        demos = [self._local_share([], part).demos for part in self._equal_parts(groups["demos"])]
        self.policy.shrinking_to_fit(partial(self.method.while_grading, demos))

    def split(self, step: int, groups: Sampled) -> list[Update]:
        """Into equal updates, by whole groups."""
        problems, share = groups["problems"], self.recipe.loss.keep_tied
        draws = np.random.default_rng([self.recipe.seed, _KEEP_TIED, step]).random(len(problems)).tolist()
        problems = [
            replace(group, tied_weight=(draw < share) / share) if self._is_tied(group) else group
            for group, draw in zip(problems, draws, strict=True)
        ]
        return list(map(self._local_share, self._equal_parts(problems), self._equal_parts(groups["demos"])))

    @timed("old_logprobs")
    def score_old(self, updates: list[Update]) -> None:
        """The first update is on-policy, and needs none."""
        later = [part for update in updates[1:] for part in update]
        needed = [r for part in later for r in self.method.needs_old_logprobs(part) if r.old_logprobs is None]
        self.policy.shrinking_to_fit(partial(self.policy.score_old, needed))

    def update(self, step: int, update: Update) -> None:
        has_moved, self.is_updating = self.is_updating, True
        terms = [(self.method.on_problems, update.problems), (self.method.on_demos, update.demos)]
        tally = self._reduce(*self._backward(terms, has_moved, apart=self.recipe.log.term_grad_norms))
        self._apply("grad_norms", partial(self.optimizer.update, step))
        self.method.after_update(tally)

    def after_step(self, step: int, groups: Sampled) -> None:
        self.method.after_step(
            Step(step, groups["problems"], groups["demos"], self._extra_update), self.meter.tally
        )
        try:
            MethodState(self.method).state_dict()  # one that cannot be saved is better refused now
        except InputError as error:
            self.ranks.leave_together(error)  # every rank has the same state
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
        self, terms: Sequence[tuple[Term, Part]], has_moved: bool, apart: bool = False
    ) -> tuple[Tally, dict[str, Tensor | None]]:
        """Leaves this rank's gradient in the optimiser. `apart` also keeps the first term's."""

        def from_nothing() -> tuple[Tally, dict[str, Tensor | None]]:
            self.optimizer.zero_gradient()
            grad_vocab.clear()
            tally, kept = Tally(), dict[str, Tensor | None]()
            sequences = sum(part.rollout_count or part.group_count for _, part in terms)
            for term, part in terms:
                if part.group_count:
                    with self.policy.adding_term(_shares(part, sequences), has_moved):
                        term(part, tally)
                    if apart:
                        self.policy.wait_for_gradient()
                        kept[part.stream] = None if kept else self.optimizer.gradient.clone()
            return tally, kept

        grad_vocab = self.policy.fused.grad_vocab
        result = self.policy.shrinking_to_fit(from_nothing)
        while grad_vocab.share < 1 and (left_out := grad_vocab.left_out(self.ranks)) > MOST_LEFT_OUT:
            grad_vocab.widen()
            self._say(
                f"model.grad_vocab left out {left_out:.2%} of a gradient, over {MOST_LEFT_OUT:.2%}: "
                f"the update is made again, and the run goes on, with {grad_vocab.share:g}"
            )
            del result  # it may hold a whole gradient
            result = self.policy.shrinking_to_fit(from_nothing)
        if self.recipe.model.grad_vocab < 1:
            self.meter.values["grad_vocab"] = grad_vocab.share
            self.meter.tally.append("left_out", left_out if grad_vocab.share < 1 else 0.0)
        return result

    @timed("optimizer")
    def _reduce(self, seen: Tally, kept: dict[str, Tensor | None]) -> Tally:
        """Sums the ranks' gradients, and returns the tally of them all."""
        tally = Tally()
        for each in self.ranks.gather(seen):
            tally.merge(each)
        self.meter.tally.merge(tally)
        self.optimizer.all_reduce(self.optimizer.gradient)
        if (first := next(iter(kept.values()), None)) is not None:
            self.optimizer.all_reduce(first)
            for stream in kept:  # the second term's gradient is the whole less the first's
                self.meter.tally.append(f"grad_norms/{stream}", self.optimizer.norm_of(first))
                first.sub_(self.optimizer.gradient)
        return tally

    @timed("optimizer")
    def _apply(self, name: str, optimizer_step: Callable[[], tuple[float, bool]]) -> None:
        norm, skipped = optimizer_step()
        self.meter.tally.append(name, norm)
        self.meter.tally.count("skipped_updates", skipped)

    def _extra_update(self, demos: Sequence[Prompt], term: Term, frozen: Collection[str] = ()) -> None:
        if not self.method.uses_extra_updates:
            raise InputError("the method makes an extra update, so it needs uses_extra_updates = True")
        part = self._local_share([], [Group(prompt, []) for prompt in demos]).demos
        self._reduce(*self._backward([(term, part)], has_moved=True))
        self._apply("extra_grad_norms", partial(self.optimizer.extra_update, frozen))

    def _is_tied(self, group: Group) -> bool:
        """A length penalty may give advantages where the rewards alone give none."""
        return len(set(self.method.shaped_rewards(group))) == 1

    def _equal_parts(self, groups: list[Group]) -> list[list[Group]]:
        return equal_parts(groups, self.recipe.optim.updates_per_step)

    def _local_share(self, problems: list[Group], demos: list[Group]) -> Update:
        """This rank's share of an update. Demo prompts go first, so that their share depends on no reward."""
        loss = self.recipe.loss
        router_coef = self.policy.fused.traits.router_coef
        trains_tied = loss.entropy_coef or loss.kl_coef or router_coef or self.method.uses_teacher
        costs = [g.tokens() * bool((trains_tied and g.tied_weight) or not self._is_tied(g)) for g in problems]
        loads = [0.0] * self.ranks.count
        shares = (
            self.ranks.balance([group.tokens() for group in demos], loads),
            self.ranks.balance(costs, loads),
        )
        own_demos, own_problems = (share[self.ranks.rank] for share in shares)
        return Update(
            replace(Part.of("problems", problems), groups=[problems[place] for place in own_problems]),
            replace(Part.of("demos", demos), groups=[demos[place] for place in own_demos]),
        )

    def _share_reference_scores(self, groups: list[Group]) -> None:
        """A score's last bits depend on what it was packed with, so every rank keeps the same one."""
        if self.ranks.count > 1 and self.method.uses_reference:
            demos = _demos_of(groups)
            mine = {
                place: demo.ref_logprobs.to("cpu", copy=True)
                for place, demo in enumerate(demos)
                if demo in self._unscored and demo.ref_logprobs is not None
            }
            for scores in self.ranks.gather(mine):
                for place, logprobs in scores.items():
                    demos[place].ref_logprobs = logprobs.to(self.policy.device)

    def _check_engine(self, probes: list[Group]) -> None:
        """A large mean of |engine's log p - ours|, on any rank's own engine, stops the run."""
        rollouts = [rollout for group in probes for rollout in group.rollouts]
        starts = [rollout.truncated(PROBE_TOKENS) for rollout in rollouts]
        ours = self.policy.shrinking_to_fit(partial(self.policy.logprobs, starts))
        theirs = [rollout.engine_logprobs for rollout in rollouts if rollout.engine_logprobs is not None]
        gaps = [(x.cpu() - y[: len(x)]).abs() for x, y in zip(ours, theirs, strict=True)]
        totals = self.ranks.gather((float(torch.cat(gaps).sum()) if gaps else 0.0, sum(map(len, gaps))))
        tokens, limit = sum(count for _, count in totals), self.recipe.rollout.max_logprob_gap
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


def _demos_of(groups: list[Group]) -> list[Trace]:
    return [group.prompt.demo for group in groups if group.prompt.demo]


def _shares(part: Part, sequences: int) -> dict[Trace, float]:
    """Of a mean over an update's sequences, which are a prompt's rollouts, or with none its demo."""
    if not part.rollout_count:
        return part.demos(1 / sequences)
    return {rollout: group.tied_weight / sequences for group in part.groups for rollout in group.rollouts}
