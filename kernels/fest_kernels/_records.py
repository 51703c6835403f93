"""The small records that pass between the functions and the backends."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

IGNORE_INDEX = -100
# Stands in for a logit of -inf: its probability is still 0, but p * log p is 0 and not NaN.
IMPOSSIBLE_LOGIT = -1e30

SequenceLoss = Callable[[Tensor, Tensor, range], Tensor]  # log-probs, entropies, and whose they are


class _Scored(NamedTuple):
    loss: Tensor  # []
    logprobs: Tensor  # [T]
    entropy: Tensor  # [T]


class LossOutput(_Scored):
    """What `grpo_loss` and `sequence_loss` return. Only `loss` carries gradient."""

    # The norm of the logits' gradient on the columns that `grad_vocab` left out, over its whole norm.
    # It is no field of the tuple, so a copy by `_replace` does not know it.
    left_out: Tensor | float = math.nan


GRPOOutput = LossOutput


class Head(NamedTuple):
    """logits = softcap * tanh((hidden @ weight.T + bias) / softcap), then divided by temperature."""

    weight: Tensor  # [V, H]
    bias: Tensor | None  # [V], fp32
    softcap: float | None
    temperature: float
    grad_vocab: float = 1.0


class Scores(NamedTuple):
    """Per token, in fp32. Any log p is (logit - top) / temperature - log_sum.

    `top` and `log_sum` stay apart because their sum would lose digits when logits are large.
    """

    logprobs: Tensor
    entropy: Tensor
    top: Tensor
    log_sum: Tensor

    @classmethod
    def empty(cls, hidden: Tensor) -> Self:
        return cls(*(hidden.new_empty(hidden.shape[0], dtype=torch.float32) for _ in cls._fields))

    def rows(self, rows: slice) -> "Scores":
        return Scores(*(values[rows] for values in self))


class Upstream(NamedTuple):
    """The loss's derivative by each token's log-prob and entropy; 0 where the target is ignored."""

    logprobs: Tensor
    entropy: Tensor

    def rows(self, rows: slice) -> "Upstream":
        return Upstream(self.logprobs[rows], self.entropy[rows])

    def counted(self, targets: Tensor) -> "Upstream":
        return Upstream(*(values.where(targets != IGNORE_INDEX, 0) for values in self))


class Profile(NamedTuple):
    """Of the gradient G of a chunk's logits, in fp32."""

    squares: Tensor  # [V], each column's sum of G^2
    sums: Tensor  # [V], of G
    sizes: Tensor  # [V], of |G|
    probes: Tensor  # [P, V], the rows that were asked for
