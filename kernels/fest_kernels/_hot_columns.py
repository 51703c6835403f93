"""The gradients under `grad_vocab`: exact on each chunk's hottest columns, and of low rank on the others.

With G the gradient of a chunk's logits, the hot columns are its targets' and then those of largest norm.
What the cold ones add is repaired by products with a few vectors:

hidden  It lies near a few directions, which the cold parts of a few rows reveal. Along those it is exact.
weight  The cold G is taken as R C. A row's cold sum goes to R's first column if it is positive, and else to
        the second. C has how G's positive and its negative values are shared among the columns. So a cold
        row of the weight's gradient keeps its direction, which AdamW will scale up.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._backend import REPAIRS_AT_ONCE, Backend, Pass
from ._gradients import GradientSums
from ._products import multiply_into
from ._records import Profile, Scores, Upstream

_TINY = torch.finfo(torch.float32).tiny
_RIDGE = 1e-8  # so that directions which repeat each other, or are 0, can be made orthonormal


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
    """No shape depends on the data, and the host never waits."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._weight = self._worker.head.weight
        self._repairs: list[tuple[Tensor, Tensor]] = []  # C and R^T hidden, yet to reach the weight's sum
        self._squares = self._hidden.new_zeros(2, dtype=torch.float64)  # of the cold columns, and of all

    def __exit__(self, *failure: object) -> None:
        self._repair_weight()
        self.gradients.left_out.copy_((self._squares[0] / self._squares[1].clamp(min=_TINY**4)).sqrt())
        super().__exit__(*failure)

    def add(self, rows: slice, upstream: Upstream, kind: Pass) -> None:
        worker, weight = self._worker, self._weight
        hidden, targets, scores = self._hidden[rows], self._targets[rows], self._scores.rows(rows)
        if kind is Pass.RECOMPUTE:
            worker.score(hidden, targets, scores := Scores.empty(hidden), Pass.KEEP)
        # The squares of a small G would underflow. Dividing by a power of two changes no digit.
        both = torch.stack(self._in_units(upstream))
        size = both.abs().amax().clamp_(min=_TINY).log2_().ceil_().exp2_()
        chunk = targets, scores, Upstream(*both.div_(size))
        # Three of the vectors are taken: by C's two rows, and by the cold sums.
        probed = (both.abs().sum(0) * scores.entropy).argsort(descending=True, stable=True)
        hot, sketch = self._choose(worker.profile(*chunk, probed[: worker.vectors - 3]), targets, size)
        shares, (directions, projection) = sketch[:2].clone(), self._projection(sketch, hot)
        del sketch
        of_hot, along = (part.mul_(size) for part in worker.split(*chunk, hot, projection))
        del projection

        of_hot = of_hot if hot.is_cpu else of_hot.to(weight.dtype)  # cuBLAS takes operands of one type
        pieces = list(zip(hot.split(worker.hot_at_once), of_hot.split(worker.hot_at_once, 1), strict=True))
        cold = along[:, -1]
        cold_sums = torch.stack([cold.clamp(min=0), cold.clamp(max=0)], 1) / shares.sum(1).clamp(min=1)
        if self.gradients.hidden.numel():
            staged = along @ directions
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
            self.gradients.bias.index_add_(0, hot, of_hot.sum(0, dtype=torch.float32))

    def _choose(self, profile: Profile, targets: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """The hot columns; and over the cold ones, C and then the probed rows."""
        heat = profile.squares.index_fill(0, targets.clamp(min=0), torch.inf)
        hot = heat.argsort(descending=True, stable=True)[: self._worker.hot_columns].sort().values
        squares = torch.stack([heat.index_fill_(0, hot, 0).sum(), profile.squares.sum()])
        self._squares += squares.double() * (size * self.gradients.unit).double().square()
        signed = torch.stack([profile.sizes + profile.sums, profile.sizes - profile.sums]).clamp_(min=0)
        sketch = torch.cat([signed, profile.probes]).index_fill_(1, hot, 0)
        # Each row goes up to 1, so that fp16 can hold it.
        return hot, sketch.div_(torch.linalg.vector_norm(sketch, torch.inf, 1, True).clamp_(min=_TINY))

    def _projection(self, sketch: Tensor, hot: Tensor) -> tuple[Tensor, Tensor]:
        """Orthonormal directions; and for each cold column, its weight along them, and 1."""
        weight = self._weight
        directions = sketch.new_zeros((self._worker.vectors, weight.shape[1]))
        projection = sketch.new_zeros((len(weight), len(directions)))
        if self.gradients.hidden.numel():
            multiply_into(directions[: len(sketch)], sketch.to(weight.dtype), weight)
            spanning = F.normalize(directions.double(), dim=1)
            ridge = _RIDGE * torch.eye(len(spanning), dtype=torch.float64, device=weight.device)
            factor, _ = torch.linalg.cholesky_ex(spanning @ spanning.T + ridge)  # QR is slow on a GPU
            narrow = torch.linalg.solve_triangular(factor, spanning, upper=False).to(weight.dtype)
            multiply_into(projection, weight, narrow.T)
            directions = narrow.float()
        projection[:, -1] = 1  # the last direction is 0
        return directions, projection.index_fill_(0, hot, 0)

    def _repair_weight(self) -> None:
        """It is a pass over the whole sum, so several chunks share one."""
        if self._repairs:
            shares, directions = map(torch.cat, zip(*self._repairs, strict=True))
            multiply_into(self._of_weight, shares.T, directions, add=self._weight_is_set)
            self._repairs, self._weight_is_set = [], True

    def _change_unit(self, change: Tensor, start: int) -> None:
        self._repair_weight()
        super()._change_unit(change, start)
