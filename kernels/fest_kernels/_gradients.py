"""Sums the gradients of hidden, weight and bias over the chunks of one call."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._backend import Backend, Pass
from ._pages import large_empty
from ._products import multiply_into
from ._records import Scores, Upstream

_UNIT_EXPONENT = 60  # so that a caller's fp32 sum can be divided by any unit, and multiplied back exactly


class Gradients(NamedTuple):
    """In units of `unit`. One that was not wanted has no elements."""

    hidden: Tensor  # hidden's type
    weight: Tensor  # fp32
    bias: Tensor  # fp32
    unit: Tensor  # [1], fp32
    left_out: Tensor  # [], fp32: see `LossOutput`

    @staticmethod
    def empty(hidden: Tensor, weight: Tensor, wanted: Sequence[bool]) -> "Gradients":
        return Gradients(
            hidden.new_empty(hidden.shape if wanted[0] else (0,)),
            large_empty(weight, weight.shape if wanted[1] else (0,)),
            weight.new_empty(weight.shape[0] if wanted[2] else 0, dtype=torch.float32),
            weight.new_ones(1, dtype=torch.float32),
            weight.new_zeros((), dtype=torch.float32),
        )


class GradientSums:
    """The weight's gradient is added to `weight_grad`, if there is one.

    A loss scaled by 1 / (B * M) would vanish in fp16, so there the sums are held divided by `unit`: a power
    of two near the largest upstream value so far. The other types have fp32's range, and a unit of 1.
    """

    def __init__(
        self,
        worker: Backend,
        hidden: Tensor,
        targets: Tensor,
        scores: Scores,
        wanted: Sequence[bool],
        weight_grad: Tensor | None,
    ) -> None:
        self._worker, self._hidden, self._targets, self._scores = worker, hidden, targets, scores
        self.gradients, self._weight_grad = Gradients.empty(hidden, worker.head.weight, wanted), weight_grad
        self._of_weight = self.gradients.weight if weight_grad is None else weight_grad
        # The first chunk overwrites a sum of our own, which saves clearing and reading V x H floats.
        self._weight_is_set = weight_grad is not None
        self._largest: Tensor | None = None
        self.gradients.bias.zero_()

    def __enter__(self) -> "GradientSums":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._weight_is_set:
            self._of_weight.zero_()
        if self._weight_grad is not None and self._largest is not None:
            self._weight_grad.mul_(self.gradients.unit)

    def fit_unit(self, upstream: Upstream, start: int) -> None:
        """For the tokens from `start` on; all before them have been added. It costs a pass over the sums."""
        if self._hidden.dtype != torch.float16 or not len(upstream.logprobs):
            return
        largest = torch.stack(upstream).abs_().nan_to_num_(0).amax()
        self._largest = largest if self._largest is None else largest.maximum(self._largest)
        unit = self._largest.log2().ceil_().clamp_(-_UNIT_EXPONENT, _UNIT_EXPONENT).exp2_()
        self._change_unit(self.gradients.unit / unit, start)
        self.gradients.unit.copy_(unit)

    def add(self, rows: slice, upstream: Upstream, kind: Pass) -> None:
        """KEEP uses the logits that the worker has just scored; RECOMPUTE costs a product."""
        chunk = self._hidden[rows], self._targets[rows], self._scores.rows(rows)
        of_logits = self._worker.logit_gradient(*chunk, self._in_units(upstream), kind)
        if self.gradients.hidden.numel():
            of_hidden = self.gradients.hidden[rows]
            staged = of_hidden
            if staged.dtype != torch.float32:
                staged = torch.empty_like(of_hidden, dtype=torch.float32)
            multiply_into(staged, of_logits, self._worker.head.weight)
            of_hidden.copy_(staged)
        if self._of_weight.numel():
            multiply_into(self._of_weight, of_logits.T, self._hidden[rows], add=self._weight_is_set)
            self._weight_is_set = True
        if self.gradients.bias.numel():
            self.gradients.bias.add_(of_logits.sum(0, dtype=torch.float32))

    def _change_unit(self, change: Tensor, start: int) -> None:
        self.gradients.hidden[:start].mul_(change)
        self.gradients.bias.mul_(change)
        if self._weight_is_set:
            self._of_weight.mul_(change)

    def _in_units(self, upstream: Upstream) -> Upstream:
        return upstream if self._largest is None else Upstream(*(x / self.gradients.unit for x in upstream))
