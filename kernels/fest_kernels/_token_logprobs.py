"""One product with the vocabulary, and in the backward pass three: the logits again, and two gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._autograd import dtypes_of, scaled, without_second_derivative
from ._backend import Backend, Pass
from ._call import Settings, checked_operands, checked_settings, on_backend
from ._checks import check_left_out, check_targets
from ._gradients import Gradients
from ._hot_columns import gradient_sums
from ._records import Head, Scores, Upstream


def token_logprobs(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    *,
    bias: Tensor | None = None,
    softcap: float | None = None,
    temperature: float = 1.0,
    backend: str = "auto",
    workspace_bytes: int | None = None,
    grad_vocab: float = 1.0,
    left_out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The log-prob of each target and the entropy of each distribution: [T] in fp32, both with gradient.

    `hidden` is [T, H], `weight` [V, H] and `targets` [T], already shifted. A target of -100 gives zeros.
    The backward pass writes to `left_out`, a scalar, the share of the gradient that `grad_vocab` left out.
    """
    hidden, weight = checked_operands(hidden, weight, bias, targets)
    settings = checked_settings(hidden, softcap, temperature, grad_vocab, workspace_bytes, backend)
    if left_out is not None:
        check_left_out(left_out, hidden)
    return _TokenLogprobs.apply(hidden, weight, bias, targets.contiguous(), settings, left_out)


class _TokenLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        settings: Settings,
        left_out: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        scores = _score(hidden, weight, bias, targets, *settings)
        ctx.save_for_backward(hidden, weight, bias, targets, *scores)
        ctx.settings, ctx.left_out = settings, left_out
        # Copies, so that a caller may mask them in place.
        return scores[0].clone(), scores[1].clone()

    @staticmethod
    def backward(ctx: Any, of_logprobs: Tensor, of_entropy: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, targets, *scores = ctx.saved_tensors
        wanted, upstream = list(ctx.needs_input_grad[:3]), [of_logprobs, of_entropy]
        with torch.no_grad():
            *sums, unit, left_out = _backward(
                hidden, weight, wanted, bias, targets, scores, upstream, *ctx.settings
            )
            gradients = scaled(sums, unit, wanted, dtypes_of(hidden, weight, bias), in_place=True)
            if ctx.left_out is not None:
                ctx.left_out.copy_(left_out)
        return *without_second_derivative(gradients, hidden, weight, bias, *upstream), None, None, None


# Operators, which `torch.compile` keeps whole.
@torch.library.custom_op("fest_kernels::score", mutates_args=())
def _score(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    softcap: float | None,
    temperature: float,
    grad_vocab: float,
    limit: int | None,
    backend: str,
) -> list[Tensor]:
    check_targets(targets, len(weight))
    with on_backend(backend, Head(weight, bias, softcap, temperature), hidden) as operands:
        return list(score_chunks(*operands, targets, limit))


@torch.library.custom_op("fest_kernels::backward", mutates_args=())
def _backward(
    hidden: Tensor,
    weight: Tensor,
    wanted: Sequence[bool],
    bias: Tensor | None,
    targets: Tensor,
    scores: Sequence[Tensor],
    upstream: Sequence[Tensor],
    softcap: float | None,
    temperature: float,
    grad_vocab: float,
    limit: int | None,
    backend: str,
) -> list[Tensor]:
    with on_backend(backend, Head(weight, bias, softcap, temperature, grad_vocab), hidden) as operands:
        return list(backward_chunks(*operands, targets, Scores(*scores), Upstream(*upstream), wanted, limit))


@_score.register_fake
def _score_shapes(hidden: Tensor, *_: Any) -> list[Tensor]:
    return list(Scores.empty(hidden))


@_backward.register_fake
def _backward_shapes(hidden: Tensor, weight: Tensor, wanted: Sequence[bool], *_: Any) -> list[Tensor]:
    return list(Gradients.empty(hidden, weight, wanted))


def score_chunks(
    backend: type[Backend], head: Head, hidden: Tensor, targets: Tensor, limit: int | None
) -> Scores:
    scores = Scores.empty(hidden)
    worker = backend(head, len(hidden), Pass.SCORE, limit)
    for rows in worker.chunks:
        worker.score(hidden[rows], targets[rows], scores.rows(rows), Pass.SCORE)
    return scores


def backward_chunks(
    backend: type[Backend],
    head: Head,
    hidden: Tensor,
    targets: Tensor,
    scores: Scores,
    upstream: Upstream,
    wanted: Sequence[bool],
    limit: int | None,
) -> Gradients:
    # Hot columns are picked from kept logits.
    worker = backend(head, len(hidden), Pass.RECOMPUTE if head.grad_vocab == 1 else Pass.KEEP, limit)
    with gradient_sums(worker, hidden, targets, scores, wanted) as sums:
        upstream = upstream.counted(targets)
        sums.fit_unit(upstream, 0)
        for rows in worker.chunks:
            sums.add(rows, upstream.rows(rows), Pass.RECOMPUTE)
    return sums.gradients
