"""The three ways through the tokens, a chunk at a time, on either backend.

    score     1 product with the vocabulary
    backward  3 more: the logits again, then the gradients of hidden and weight
    grpo      3 in all: a token's gradient needs only its own log-prob, so it is made at once

Gradients come out divided by `unit`, a power of two near the largest upstream value. A loss scaled by
1 / (B * M) would otherwise vanish in an fp16 workspace.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._backend import Backend, Pass
from ._products import multiply_into
from ._records import IGNORE_INDEX, Head, Scores, Upstream


class Objective(NamedTuple):
    clip_low: float
    clip_high: float
    scale: float
    entropy_scale: float


class Gradients(NamedTuple):
    """In units of `unit`. One that was not wanted has no elements."""

    hidden: Tensor  # hidden's type
    weight: Tensor  # fp32
    bias: Tensor  # fp32
    unit: Tensor  # [1], fp32

    @staticmethod
    def empty(hidden: Tensor, weight: Tensor, wanted: Sequence[bool]) -> "Gradients":
        return Gradients(
            hidden.new_empty(hidden.shape if wanted[0] else (0,)),
            weight.new_empty(weight.shape if wanted[1] else (0,), dtype=torch.float32),
            weight.new_empty(weight.shape[0] if wanted[2] else 0, dtype=torch.float32),
            weight.new_empty(1, dtype=torch.float32),
        )


def score(backend: type[Backend], head: Head, hidden: Tensor, targets: Tensor, limit: int | None) -> Scores:
    scores = Scores.empty(hidden)
    worker = backend(head, len(hidden), Pass.SCORE, limit)
    for rows in worker.chunks:
        worker.score(hidden[rows], targets[rows], scores.rows(rows))
    return scores


def backward(
    backend: type[Backend],
    head: Head,
    hidden: Tensor,
    targets: Tensor,
    scores: Scores,
    upstream: Upstream,
    wanted: Sequence[bool],
    limit: int | None,
) -> Gradients:
    counted = targets != IGNORE_INDEX
    upstream = Upstream(*(values.where(counted, 0) for values in upstream))
    gradients = _start(head, hidden, wanted, torch.maximum(upstream.logprobs.abs(), upstream.entropy.abs()))
    upstream = Upstream(*(values.div_(gradients.unit) for values in upstream))
    worker = backend(head, len(hidden), Pass.RECOMPUTE, limit)
    for rows in worker.chunks:
        of_logits = worker.logit_gradient(hidden[rows], targets[rows], scores.rows(rows), upstream.rows(rows))
        _add_chunk(gradients, of_logits, head, hidden, rows)
    return gradients


def grpo(
    backend: type[Backend],
    head: Head,
    hidden: Tensor,
    targets: Tensor,
    old_logprobs: Tensor | None,
    advantages: Tensor,
    objective: Objective,
    wanted: Sequence[bool],
    limit: int | None,
) -> tuple[Tensor, Scores, Gradients]:
    clip_low, clip_high, scale, entropy_scale = objective
    counted = targets != IGNORE_INDEX
    advantages = advantages.where(counted, 0)
    gradients = _start(head, hidden, wanted, (advantages * scale).abs_().clamp_(min=abs(entropy_scale)))
    by_surrogate, by_entropy = -scale / gradients.unit, -entropy_scale / gradients.unit
    scores, surrogate = Scores.empty(hidden), torch.empty_like(advantages)
    old_logprobs = scores.logprobs if old_logprobs is None else old_logprobs
    worker = backend(head, len(hidden), Pass.KEEP if any(wanted) else Pass.SCORE, limit)
    for rows in worker.chunks:
        chunk = scores.rows(rows)
        worker.score(hidden[rows], targets[rows], chunk)
        surrogate[rows], slope = worker.clip(
            chunk.logprobs, old_logprobs[rows], advantages[rows], 1 - clip_low, 1 + clip_high
        )
        if any(wanted):
            upstream = Upstream(slope * by_surrogate, counted[rows] * by_entropy)
            of_logits = worker.logit_gradient(hidden[rows], targets[rows], chunk, upstream)
            _add_chunk(gradients, of_logits, head, hidden, rows)
    return -scale * surrogate.sum() - entropy_scale * scores.entropy.sum(), scores, gradients


def _start(head: Head, hidden: Tensor, wanted: Sequence[bool], magnitudes: Tensor) -> Gradients:
    gradients = Gradients.empty(hidden, head.weight, wanted)
    gradients.bias.zero_()
    if len(hidden):
        largest = magnitudes.amax(0, keepdim=True)
        torch.exp2(largest.where(largest > 0, 1).log2().ceil().clamp(-100, 100), out=gradients.unit)
    else:
        gradients.weight.zero_()
        gradients.unit.fill_(1)
    return gradients


def _add_chunk(gradients: Gradients, of_logits: Tensor, head: Head, hidden: Tensor, rows: slice) -> None:
    if gradients.hidden.numel():
        staged = torch.empty_like(gradients.hidden[rows], dtype=torch.float32)
        multiply_into(staged, of_logits, head.weight)
        gradients.hidden[rows] = staged
    if gradients.weight.numel():
        # The first chunk overwrites, which saves clearing and reading V x H floats.
        multiply_into(gradients.weight, of_logits.T, hidden[rows], add=rows.start > 0)
    if gradients.bias.numel():
        gradients.bias.add_(of_logits.sum(0, dtype=torch.float32))
