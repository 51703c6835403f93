"""Three products with the vocabulary: a token's gradient needs only its log-prob, so it is made at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._autograd import Results, loss_output
from ._backend import Backend, Pass
from ._call import checked_operands, checked_settings, constant, on_backend, wanted_gradients
from ._checks import check_first_run, check_targets
from ._gradients import Gradients
from ._hot_columns import gradient_sums
from ._records import IGNORE_INDEX, Head, LossOutput, Scores, Upstream


def grpo_loss(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    old_logprobs: Tensor | None,
    advantages: Tensor,
    clip_low: float = 0.2,
    clip_high: float = 0.3,
    scale: float = 1.0,
    entropy_scale: float = 0.0,
    *,
    bias: Tensor | None = None,
    softcap: float | None = None,
    temperature: float = 1.0,
    backend: str = "auto",
    workspace_bytes: int | None = None,
    weight_grad: Tensor | None = None,
    grad_vocab: float = 1.0,
) -> LossOutput:
    """loss = -scale * sum(min(rho * A, clip(rho) * A)) - entropy_scale * sum(H).

    `old_logprobs` and `advantages` are [T] constants; `old_logprobs=None` means on-policy (rho = 1).
    The gradient is made during this call, so call it under `torch.no_grad()` if you want none.
    `weight_grad` is as in `sequence_loss`.
    """
    hidden, weight = checked_operands(hidden, weight, bias, targets)
    settings = checked_settings(hidden, softcap, temperature, grad_vocab, workspace_bytes, backend)
    if not (clip_low >= 0 and clip_high >= 0):
        raise ValueError(f"clip_low and clip_high must be 0 or more, not {clip_low} and {clip_high}")
    if old_logprobs is not None:
        old_logprobs = constant("old_logprobs", old_logprobs, hidden).contiguous()
    advantages = constant("advantages", advantages, hidden)
    objective = [float(clip_low), float(clip_high), float(scale), float(entropy_scale)]
    wanted, weight_grad = wanted_gradients(hidden, weight, bias, weight_grad)
    operands = hidden.detach(), weight.detach(), wanted, None if bias is None else bias.detach()
    results = _grpo(
        *operands, targets.contiguous(), old_logprobs, advantages, objective, weight_grad, *settings
    )
    return loss_output(results, hidden, weight, bias, wanted, weight_grad, grad_vocab)


# An operator, which `torch.compile` keeps whole.
@torch.library.custom_op("fest_kernels::grpo", mutates_args=("weight_grad",))
def _grpo(
    hidden: Tensor,
    weight: Tensor,
    wanted: Sequence[bool],
    bias: Tensor | None,
    targets: Tensor,
    old_logprobs: Tensor | None,
    advantages: Tensor,
    objective: Sequence[float],
    weight_grad: Tensor | None,
    softcap: float | None,
    temperature: float,
    grad_vocab: float,
    limit: int | None,
    backend: str,
) -> Results:
    check_targets(targets, len(weight))
    if weight_grad is not None:
        check_first_run()
    with on_backend(backend, Head(weight, bias, softcap, temperature, grad_vocab), hidden) as operands:
        return grpo_chunks(
            *operands, targets, old_logprobs, advantages, objective, wanted, weight_grad, limit
        )


@_grpo.register_fake
def _shapes(hidden: Tensor, weight: Tensor, wanted: Sequence[bool], *_: Any) -> Results:
    loss = hidden.new_empty((), dtype=torch.float32)
    return loss, *Scores.empty(hidden)[:2], *Gradients.empty(hidden, weight, wanted)


def grpo_chunks(
    backend: type[Backend],
    head: Head,
    hidden: Tensor,
    targets: Tensor,
    old_logprobs: Tensor | None,
    advantages: Tensor,
    objective: Sequence[float],
    wanted: Sequence[bool],
    weight_grad: Tensor | None,
    limit: int | None,
) -> Results:
    clip_low, clip_high, scale, entropy_scale = objective
    counted = targets != IGNORE_INDEX
    advantages, of_entropy = advantages.where(counted, 0), counted.float().mul_(-entropy_scale)
    scores, surrogate = Scores.empty(hidden), torch.empty_like(advantages)
    old_logprobs = scores.logprobs if old_logprobs is None else old_logprobs
    kind = Pass.KEEP if any(wanted) or weight_grad is not None else Pass.SCORE
    worker = backend(head, len(hidden), kind, limit)
    with gradient_sums(worker, hidden, targets, scores, wanted, weight_grad) as sums:
        sums.fit_unit(Upstream(advantages * scale, of_entropy), 0)
        for rows in worker.chunks:
            worker.score(hidden[rows], targets[rows], scores.rows(rows), kind)
            surrogate[rows], slope = worker.clip(
                scores.logprobs[rows], old_logprobs[rows], advantages[rows], 1 - clip_low, 1 + clip_high
            )
            if kind is Pass.KEEP:
                sums.add(rows, Upstream(slope * -scale, of_entropy[rows]), kind)
    loss = -scale * surrogate.sum() - entropy_scale * scores.entropy.sum()
    return loss, scores.logprobs, scores.entropy, *sums.gradients
