"""Hands gradients that the kernels have made to autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._checks import check_unscaled
from ._records import LossOutput

# The loss, log-probs and entropy, then the fields of `Gradients`. An operator that changes an argument
# cannot return a list.
Results = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]


def loss_output(
    results: Results,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    wanted: list[bool],
    weight_grad: Tensor | None,
    grad_vocab: float,
) -> LossOutput:
    loss, logprobs, entropy, *gradients, left_out = results
    loss, _ = _KnownGradients.apply(loss, hidden, weight, bias, gradients, wanted, weight_grad is not None)
    output = LossOutput(loss, logprobs, entropy)
    output.left_out = left_out if grad_vocab < 1 else 0.0
    return output


class _KnownGradients(torch.autograd.Function):
    """Gives `loss` the gradients that were made with it: the fields of `Gradients`."""

    @staticmethod
    def forward(
        ctx: Any,
        loss: Tensor,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        gradients: list[Tensor],
        wanted: list[bool],
        weight_is_added: bool,
    ) -> tuple[Tensor, Tensor]:
        anchor = loss.new_empty(0)  # it stands for the inputs in the graph, and does not keep them alive
        inputs = [x for x in (hidden, weight, bias) if x is not None and torch.compiler.is_compiling()]
        ctx.save_for_backward(anchor, *gradients, *inputs)
        ctx.wanted, ctx.dtypes, ctx.weight_is_added = wanted, dtypes_of(hidden, weight, bias), weight_is_added
        return loss.clone(), anchor

    @staticmethod
    def backward(ctx: Any, of_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        anchor, of_hidden, of_weight, of_bias, unit, *inputs = ctx.saved_tensors
        # A retained graph needs the saved gradients again; otherwise they are handed over, not copied.
        last_use = not (
            torch.compiler.is_compiling() or torch._C._autograd._get_current_graph_task_keep_graph()
        )
        with torch.no_grad():
            factor = unit * _loss_factor(of_loss, ctx.weight_is_added, inputs)
            each = scaled([of_hidden, of_weight, of_bias], factor, ctx.wanted, ctx.dtypes, in_place=last_use)
        gradients = [of_loss if ctx.needs_input_grad[0] else None, *each]
        return *without_second_derivative(gradients, anchor, of_loss), None, None, None


class _NoDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor | None) -> Tensor:
        return gradient.detach()

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> None:
        raise RuntimeError("fest_kernels has no second derivative: use fest_kernels.reference for that")


@torch.library.custom_op("fest_kernels::loss_factor", mutates_args=())
def _loss_factor(of_loss: Tensor, must_be_one: bool, inputs: Sequence[Tensor]) -> Tensor:
    """`of_loss`. `torch.compile` refuses a second derivative only of a backward pass that takes `inputs`."""
    if must_be_one:
        check_unscaled(of_loss)
    return of_loss.clone()


@_loss_factor.register_fake
def _factor_shape(of_loss: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(of_loss)


def without_second_derivative(gradients: list[Tensor | None], *sources: Tensor | None) -> list[Tensor | None]:
    """Under `create_graph`, makes it an error to differentiate these by anything that they depend on.

    `once_differentiable` does so only for an upstream gradient that has a graph, and a loss's has none.
    """
    if not torch.is_grad_enabled():
        return gradients
    return [None if each is None else _NoDerivative.apply(each, *sources) for each in gradients]


def dtypes_of(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> list[torch.dtype]:
    return [hidden.dtype, weight.dtype, (weight if bias is None else bias).dtype]


def scaled(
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
        if not in_place or gradient.dtype != dtype:
            return torch.mul(gradient, factor, out=torch.empty_like(gradient, dtype=dtype))
        return gradient if factor.is_cpu and factor == 1 else gradient.mul_(factor)

    return [scale(gradients[i], dtypes[i]) if wanted[i] else None for i in range(len(wanted))]
