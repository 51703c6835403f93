"""The gradients under `grad_vocab`: exact on each chunk's hottest columns, and of rank two on the others.

With G the gradient of a chunk's logits, the hot columns are its targets' and then those of largest norm.
The cold ones are taken as R C. A row's sum over them goes to R's first column if it is positive, and else to
the second; C has how G's positive and its negative values are shared among them. So each row keeps its sum,
which matters because a head's rows have much in common, and each column nearly does, which keeps the
direction that AdamW would scale up.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._backend import REPAIRS_AT_ONCE, Backend, Pass
from ._gradients import GradientSums
from ._products import multiply_into
from ._records import Scores, Upstream

_TINY = torch.finfo(torch.float32).tiny


def gradient_sums(
    worker: Backend,
    hidden: Tensor,
    targets: Tensor,
    scores: Scores,
    wanted: Sequence[bool],
    weight_grad: Tensor | None = None,
) -> GradientSums:
    kind = _HotColumnSums if worker.hot_columns else GradientSums
    return kind(worker, hidden, targets, scores, wanted, weight_grad)


class _HotColumnSums(GradientSums):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._repairs: list[tuple[Tensor, Tensor]] = []  # C and R^T hidden, yet to reach the weight's sum
        self._squares = self._hidden.new_zeros(2, dtype=torch.float64)  # of the cold columns, and of all

    def __exit__(self, *failure: object) -> None:
        self._repair_weight()
        self.gradients.left_out.copy_((self._squares[0] / self._squares[1].clamp(min=_TINY**4)).sqrt())
        super().__exit__(*failure)

    def _change_unit(self, change: Tensor, start: int) -> None:
        self._repair_weight()
        super()._change_unit(change, start)

    def add(self, rows: slice, upstream: Upstream, kind: Pass) -> None:
        worker, weight = self._worker, self._worker.head.weight
        hidden, targets, scores = self._hidden[rows], self._targets[rows], self._scores.rows(rows)
        if kind is Pass.RECOMPUTE:
            worker.score(hidden, targets, scores := Scores.empty(hidden), Pass.KEEP)
        hot, of_logits, cold_sums, shares = self._split(targets, scores, self._in_units(upstream))
        pieces = list(zip(hot.split(worker.hot_at_once), of_logits.split(worker.hot_at_once, 1), strict=True))
        if self.gradients.hidden.numel():
            cold_weight = weight.new_empty((2, weight.shape[1]), dtype=torch.float32)
            multiply_into(cold_weight, shares.to(weight.dtype), weight)
            staged = cold_sums @ cold_weight
            for columns, piece in pieces:
                multiply_into(staged, piece, weight.index_select(0, columns), add=True)
            self.gradients.hidden[rows] = staged
            del staged
        if self._of_weight.numel():
            self._repairs.append((shares, cold_sums.T @ hidden.float()))
            if len(self._repairs) == REPAIRS_AT_ONCE or not self._weight_is_set:
                self._repair_weight()
            room = weight.new_empty((len(pieces[0][0]), weight.shape[1]), dtype=torch.float32)
            for columns, piece in pieces:
                multiply_into(room[: len(columns)], piece.T, hidden)
                self._of_weight.index_add_(0, columns, room[: len(columns)])
        if self.gradients.bias.numel():
            self.gradients.bias.addmv_(shares.T, cold_sums.sum(0))
            self.gradients.bias.index_add_(0, hot, of_logits.sum(0, dtype=torch.float32))

    def _split(
        self, targets: Tensor, scores: Scores, upstream: Upstream
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The hot columns, G on them, R and C. No shape depends on the data, and the host never waits."""
        # Squares of a small gradient would underflow. Dividing by a power of two changes no digit.
        size = torch.stack(upstream).abs_().amax().clamp_(min=_TINY).log2_().ceil_().exp2_()
        profile = self._worker.profile(targets, scores, Upstream(*(values / size for values in upstream)))
        heat = profile.column_squares.index_fill(0, targets.clamp(min=0), torch.inf)
        hot = heat.argsort(descending=True, stable=True)[: self._worker.hot_columns].sort().values
        of_logits = self._worker.hot_gradient(hot, targets, scores, upstream, size)
        cold = profile.row_sums * size - of_logits.sum(1, dtype=torch.float32)

        squares = torch.stack([heat.index_fill_(0, hot, 0).sum(), profile.column_squares.sum()])
        self._squares += squares.double() * (size.double() * self.gradients.unit).square()
        # C's values go up to 1 and do not sum to 1, so that fp16 can hold them. R is divided in their place.
        sums, sizes = profile.column_sums, profile.column_sizes
        shares = torch.stack([sizes + sums, sizes - sums]).clamp_(min=0).index_fill_(1, hot, 0)
        shares /= shares.amax(1, keepdim=True).clamp(min=_TINY)
        cold_sums = torch.stack([cold.clamp(min=0), cold.clamp(max=0)], 1) / shares.sum(1).clamp(min=1)
        # cuBLAS takes operands of one type.
        return hot, of_logits if hot.is_cpu else of_logits.to(self._hidden.dtype), cold_sums, shares

    def _repair_weight(self) -> None:
        """It is a pass over the whole sum, so several chunks share one."""
        if self._repairs:
            shares, directions = map(torch.cat, zip(*self._repairs, strict=True))
            multiply_into(self._of_weight, shares.T, directions, add=self._weight_is_set)
            self._repairs, self._weight_is_set = [], True
