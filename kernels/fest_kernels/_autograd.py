"""Joins the operators to autograd. `settings` is (softcap, temperature, backend, workspace limit)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _ops

Settings = tuple[float | None, float, str, int | None]


class TokenLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, settings: Settings
    ) -> tuple[Tensor, Tensor]:
        scores = _ops.score(hidden, weight, bias, targets, *settings)
        ctx.save_for_backward(hidden, weight, bias, targets, *scores)
        ctx.settings, ctx.dtypes = settings, _dtypes(hidden, weight, bias)
        # Copies, so that a caller may mask them in place.
        return scores[0].clone(), scores[1].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_logprobs: Tensor, of_entropy: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, targets, *scores = ctx.saved_tensors
        wanted = list(ctx.needs_input_grad[:3])
        *gradients, unit = _ops.backward(
            hidden, weight, wanted, bias, targets, scores, [of_logprobs, of_entropy], *ctx.settings
        )
        return *_scaled(gradients, unit, wanted, ctx.dtypes, in_place=True), None, None


class GRPOLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        old_logprobs: Tensor | None,
        advantages: Tensor,
        objective: list[float],
        wanted: list[bool],
        settings: Settings,
    ) -> tuple[Tensor, Tensor, Tensor]:
        loss, logprobs, entropy, *gradients = _ops.grpo(
            hidden, weight, wanted, bias, targets, old_logprobs, advantages, objective, *settings
        )
        ctx.save_for_backward(*gradients)
        ctx.wanted, ctx.dtypes = wanted, _dtypes(hidden, weight, bias)
        ctx.mark_non_differentiable(logprobs, entropy)
        return loss, logprobs, entropy

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_loss: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        *gradients, unit = ctx.saved_tensors
        # A retained graph needs the saved gradients again; otherwise they are handed over, not copied.
        last_use = not (
            torch.compiler.is_compiling() or torch._C._autograd._get_current_graph_task_keep_graph()
        )
        return *_scaled(gradients, unit * of_loss, ctx.wanted, ctx.dtypes, in_place=last_use), *[None] * 6


class SequenceSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, cu_seqlens: Tensor, backend: str) -> Tensor:
        ctx.save_for_backward(cu_seqlens)
        ctx.tokens = values.shape[0]
        return _ops.sequence_sums(values, cu_seqlens, backend)

    @staticmethod
    def backward(ctx: Any, of_sums: Tensor) -> tuple[Tensor, None, None]:
        (cu_seqlens,) = ctx.saved_tensors
        # Giving the size keeps the host from waiting for the device.
        return of_sums.repeat_interleave(cu_seqlens.diff(), output_size=ctx.tokens), None, None


def _dtypes(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> list[torch.dtype]:
    return [hidden.dtype, weight.dtype, (weight if bias is None else bias).dtype]


def _scaled(
    gradients: Sequence[Tensor],
    factor: Tensor,
    wanted: Sequence[bool],
    dtypes: Sequence[torch.dtype],
    *,
    in_place: bool,
) -> list[Tensor | None]:
    """Multiplies in fp32 and rounds in one pass. `factor` is [1]: a 0-d one would be rounded first."""

    def scale(gradient: Tensor, dtype: torch.dtype) -> Tensor:
        if torch.compiler.is_compiling():
            return (gradient * factor).to(dtype)
        out = gradient if in_place and gradient.dtype == dtype else torch.empty_like(gradient, dtype=dtype)
        return torch.mul(gradient, factor, out=out)

    return [scale(gradients[i], dtypes[i]) if wanted[i] else None for i in range(len(wanted))]
