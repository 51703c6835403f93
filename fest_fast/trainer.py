"""One step of training, in the order of docs/method.md."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from .batch import Group, Part, Prompt, Rollout, Update, equal_parts, rollouts_of
from .data.streams import Streams
from .data.tokens import Codec
from .errors import RunError
from .methods import Method
from .policy.optimizer import Optimizer
from .policy.policy import Policy
from .ranks import Ranks
from .recipe import Recipe
from .rollout.engine import Engine
from .rollout.grading import grade, require_a_working_grader
from .run.metrics import Clock, rollout_metrics
from .tally import Tally
from .verifier import Verifier

Sampled = dict[str, list[Group]]  # by stream


@dataclass
class Sampler:
    recipe: Recipe
    ranks: Ranks
    streams: Streams
    codec: Codec
    engine: Engine
    verifier: Verifier

    def groups(self, step: int, clock: Clock) -> Sampled:
        """Each rank samples and grades a share of both streams, in one call, and gets all the groups."""
        problems, demos = self.streams.problems.at(step), self.streams.demos.at(step)
        seeds = np.random.SeedSequence([self.recipe.seed, step, self.ranks.rank])
        seed = int(seeds.generate_state(1, np.uint64)[0]) >> 2  # an engine adds to it, within an int64

        def sample_and_grade(prompts: list[Prompt]) -> list[list[Rollout]]:
            with clock.timing("sample"):
                samples = self.engine.sample([prompt.ids for prompt in prompts], seed)
            with clock.timing("grade"):
                return grade(list(zip(prompts, samples, strict=True)), self.codec, self.verifier)

        groups = list(map(Group, problems + demos, self.ranks.spread(problems + demos, sample_and_grade)))
        with self.ranks.failing_together():
            require_a_working_grader(rollouts_of(groups))
        return {"problems": groups[: len(problems)], "demos": groups[len(problems) :]}


@dataclass
class Learner:
    recipe: Recipe
    ranks: Ranks
    method: Method
    policy: Policy
    optimizer: Optimizer

    def learn(self, step: int, sampled: Sampled, clock: Clock) -> dict[str, Any]:
        """Makes the step's updates, and returns its metrics."""
        updates, tally, results = self._split(sampled), Tally(), []
        with clock.timing("old_logprobs"):
            # The first update is on-policy, and needs none.
            later = [rollout for update in updates[1:] for rollout in self.method.needs_old_logprobs(update)]
            self.policy.shrinking_to_fit(partial(self.policy.score_old, later))
            gap = self._engine_gap(later, updates[0])
        for update in updates:
            with clock.timing("backward"):
                seen = self.policy.shrinking_to_fit(partial(self._backward, update))
            with clock.timing("optimizer"):
                for each in self.ranks.gather(seen):
                    tally.merge(each)
                self.ranks.add_up(self.optimizer.gradient)
                results.append(self.optimizer.update(step))
        return {
            "grad_norms": [norm for norm, _ in results],
            "skipped_updates": sum(skipped for _, skipped in results),
            "lr": self.optimizer.learning_rate(step),
            "logprob_gap": gap,
            "micro_batch_tokens": min(self.ranks.gather(self.policy.micro_batch_tokens)),
            **tally.summary(),
            **rollout_metrics(sampled),
        }

    def _backward(self, update: Update) -> Tally:
        """Starts from nothing, so it can be tried again."""
        self.optimizer.zero_gradient()
        self.method.backward(update, tally := Tally())
        return tally

    def _split(self, sampled: Sampled) -> list[Update]:
        count, updates = self.recipe.optim.updates_per_step, []
        for parts in zip(*(equal_parts(groups, count) for groups in sampled.values()), strict=True):
            mine = {
                id(group) for group in self.ranks.balanced([g for part in parts for g in part], Group.tokens)
            }
            shares = {}
            for stream, groups in zip(sampled, parts, strict=True):
                rollouts = rollouts_of(groups)
                tokens = sum(len(rollout.response) for rollout in rollouts)
                shares[stream] = Part(stream, [g for g in groups if id(g) in mine], len(rollouts), tokens)
            updates.append(Update(**shares))
        return updates

    def _engine_gap(self, scored: list[Rollout], first: Update) -> float:
        """The mean of |engine's log p - ours|, before any weight moves. A large one stops the run."""
        pairs = [(rollout, rollout.old_logprobs) for rollout in scored if rollout.old_logprobs is not None]
        if not pairs:
            probe = rollouts_of((first.problems.groups + first.demos.groups)[:1])
            pairs = list(
                zip(probe, self.policy.shrinking_to_fit(partial(self.policy.logprobs, probe)), strict=True)
            )
        gaps = [(ours.cpu() - rollout.engine_logprobs).abs() for rollout, ours in pairs]
        totals = self.ranks.gather((float(torch.cat(gaps).sum()) if gaps else 0.0, sum(map(len, gaps))))
        limit = self.recipe.rollout.max_logprob_gap
        worst = max(total / max(count, 1) for total, count in totals)
        gap = sum(total for total, _ in totals) / sum(count for _, count in totals)
        with self.ranks.failing_together():
            if not np.max([gap, worst]) <= float(limit):
                raise RunError(
                    f"the engine's log-probs differ from the trainer's by {worst:.3g} a token, over "
                    f"rollout.max_logprob_gap ({limit}): it is sampling from stale or broken weights"
                )
        return gap
