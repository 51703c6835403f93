"""FEST's update phase as its authors schedule it, in plain transformers.

Full logits, every layer recomputed, 4 rollouts a micro-batch, old log-probs for everything, and each demo and
its reference once for each rollout. Rollouts are sorted by length first, so that little is spent on padding.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from fest_fast.recipe.schema import Recipe
from fest_fast.records import Group, Rollout, Trace, equal_parts, rollouts_of

_MICRO_BATCH = 4


class AuthorsSchedule:
    def __init__(self, model: Any, recipe: Recipe, saw_gradient: Callable[[list[Tensor]], None]) -> None:
        self.model, self.recipe, self.saw_gradient = model, recipe, saw_gradient
        self.dtype = getattr(torch, recipe.model.dtype)
        if recipe.method != "grpo":
            self.reference = copy.deepcopy(model).requires_grad_(False)
            for parameter in self.reference.parameters():
                parameter.data = parameter.data.to(self.dtype)
        model.train().gradient_checkpointing_enable()
        self.adamw = torch.optim.AdamW(model.parameters(), recipe.optim.lr, weight_decay=0.01, fused=True)

    def prepare(self, sampled: dict[str, list[Group]]) -> Callable[[], object]:
        return partial(self._step, sampled)

    def _step(self, sampled: dict[str, list[Group]]) -> None:
        count = self.recipe.optim.updates_per_step
        updates = list(zip(*(equal_parts(groups, count) for groups in sampled.values()), strict=True))
        with torch.no_grad():
            for batch in (batch for update in updates for groups in update for batch in _batches(groups)):
                for (_, rollout), (logprobs, _) in zip(
                    batch, self._score(self.model, [r for _, r in batch]), strict=True
                ):
                    rollout.old_logprobs = logprobs
        for problems, demos in updates:
            for batch in _batches(problems):
                scores = self._score(self.model, [rollout for _, rollout in batch])
                advantages = [
                    r.reward - sum(x.reward for x in g.rollouts) / len(g.rollouts) for g, r in batch
                ]
                self._pg_and_entropy(problems, batch, scores, advantages).backward()
            for batch in _batches(demos):
                self._demo_loss(demos, batch).backward()
            self.saw_gradient([parameter.grad for parameter in self.model.parameters()])
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.optim.max_grad_norm)
            self.adamw.step()
            self.adamw.zero_grad()

    def _demo_loss(self, groups: list[Group], batch: list[tuple[Group, Rollout]]) -> Tensor:
        rollouts, demos = [r for _, r in batch], [g.prompt.demo for g, _ in batch if g.prompt.demo]
        with torch.no_grad():
            ref_tried, ref_shown = (
                _sums(self._score(self.reference, traces)) for traces in (rollouts, demos)
            )
        tried, shown = self._score(self.model, rollouts), self._score(self.model, demos)
        betas = [self.recipe.loss.betas[2 if r.right else 0 if g.all_wrong else 1] for g, r in batch]
        z = ref_tried.new_tensor(betas) * ((_sums(shown) - ref_shown) - (_sums(tried) - ref_tried))
        pairs = len(rollouts_of(groups))
        if self.recipe.method == "fest-dpo":
            dpo = -self.recipe.loss.dpo_coef * F.logsigmoid(z).sum() / pairs
            return dpo + self._pg_and_entropy(groups, batch, tried, [0.0] * len(batch))
        w, nll = torch.sigmoid(-z).detach(), torch.stack([-logprobs.mean() for logprobs, _ in shown])
        return (w * nll).sum() / pairs + self._pg_and_entropy(groups, batch, tried, list(-w))

    def _pg_and_entropy(
        self,
        groups: list[Group],
        batch: list[tuple[Group, Rollout]],
        scores: list[tuple[Tensor, Tensor]],
        advantages: Sequence[float | Tensor],
    ) -> Tensor:
        loss, every, terms = self.recipe.loss, rollouts_of(groups), []
        scale = loss.policy_scale / (len(every) * self.recipe.rollout.max_tokens)
        bonus = loss.entropy_coef / sum(rollout.token_count for rollout in every)
        for (_, rollout), (logprobs, entropy), advantage in zip(batch, scores, advantages, strict=True):
            assert rollout.old_logprobs is not None
            rho = (logprobs - rollout.old_logprobs).exp()
            clipped = rho.clamp(1 - loss.clip_low, 1 + loss.clip_high)
            terms.append(
                -scale * torch.minimum(rho * advantage, clipped * advantage).sum() - bonus * entropy.sum()
            )
        return torch.stack(terms).sum()

    def _score(self, model: Any, traces: Sequence[Trace]) -> list[tuple[Tensor, Tensor]]:
        # Padding on the right needs no mask, so the fused causal attention runs.
        ids = pad_sequence([torch.tensor(t.prompt + t.response) for t in traces], batch_first=True).to(
            model.device
        )
        with torch.autocast(model.device.type, self.dtype, enabled=self.dtype != torch.float32):
            logits = model(ids, use_cache=False).logits
        scores = []
        for row, own_ids, trace in zip(logits.unbind(), ids, traces, strict=True):
            inputs = (row[len(trace.prompt) - 1 : len(trace)], own_ids[len(trace.prompt) : len(trace) + 1])
            scores.append(_lean_softmax(*inputs) if row.is_cuda else _softmax(*inputs))
        return scores


def _softmax(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    every = logits.log_softmax(-1, dtype=torch.float32)
    return every.gather(1, targets[:, None])[:, 0], -(every.exp() * every).sum(-1)


def _lean_softmax(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """In 80 GB, the fp32 softmaxes of four rollouts and four demos do not fit beside their logits."""
    pieces = zip(logits.split(1024), targets.split(1024), strict=True)
    logprobs, entropy = zip(
        *(checkpoint(_softmax, *piece, use_reentrant=False) for piece in pieces), strict=True
    )
    return torch.cat(logprobs), torch.cat(entropy)


def _sums(scores: list[tuple[Tensor, Tensor]]) -> Tensor:
    return torch.stack([logprobs.sum() for logprobs, _ in scores])


def _batches(groups: list[Group]) -> Iterator[list[tuple[Group, Rollout]]]:
    pairs = sorted(((g, r) for g in groups for r in g.rollouts), key=lambda pair: len(pair[1]))
    return (pairs[start : start + _MICRO_BATCH] for start in range(0, len(pairs), _MICRO_BATCH))
