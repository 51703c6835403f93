"""Plain torch, with a chunk's logits in fp32.

A CPU takes the softmax on a few rows at a time, in cache. A GPU takes the whole chunk, to spare it launches.
"""

import sys
from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from ._backend import MIB, Backend, Pass
from ._pages import large_empty
from ._products import multiply_into, product_bytes
from ._records import IGNORE_INDEX, Profile, Scores, Upstream


class TorchBackend(Backend):
    default_workspace = 384 * MIB
    most_rows = 1024  # products gain nothing beyond this, and fresh pages are not free
    most_rows_if_hot, vectors = 512, 24  # fewer tokens have fewer hot columns between them

    def _footprint(self) -> tuple[int, int]:
        weight = self.head.weight
        row = 4 * len(weight)
        if not weight.is_cpu:
            self._block_rows = sys.maxsize
            return 0, (2 if self.head.softcap is None else 3) * row
        self._block_rows = max(1, min(2 * MIB // row, 64))
        scratch = 2 * self._block_rows * row  # the second block holds the soft cap's slope
        return scratch + product_bytes(weight.dtype), row

    def _hot_bytes(self, columns: int) -> int:
        return columns * (4 if self.head.weight.is_cpu else 6)  # a GPU also has them in the operands' type

    def _allocate(self) -> None:
        weight = self.head.weight
        self._logits = large_empty(weight, (self.rows, len(weight)))
        self._scratch = weight.new_empty((min(self.rows, self._block_rows), len(weight)), dtype=torch.float32)

    def score(self, hidden: Tensor, targets: Tensor, out: Scores, kind: Pass) -> None:
        self._multiply(hidden)
        for rows, logits, scratch in self._blocks(len(hidden)):
            scores = out.rows(rows)
            torch.amax(self._finish(logits), 1, out=scores.top)
            shifted = self._shift(logits, scores.top)
            total = torch.exp(shifted, out=scratch).sum(1)
            torch.log(total, out=scores.log_sum)
            torch.sub(scores.log_sum, scratch.mul_(shifted).sum(1).div_(total), out=scores.entropy)
        chosen = self._logits[: len(hidden)].gather(1, targets.clamp(min=0)[:, None])[:, 0]
        ignored = targets == IGNORE_INDEX
        torch.sub(chosen, out.log_sum, out=out.logprobs).masked_fill_(ignored, 0)
        out.entropy.masked_fill_(ignored, 0)

    def logit_gradient(
        self, hidden: Tensor, targets: Tensor, scores: Scores, upstream: Upstream, kind: Pass
    ) -> Tensor:
        if kind is Pass.RECOMPUTE:
            self._multiply(hidden)
        deque(self._gradient_blocks(targets, scores, upstream, kind), maxlen=0)
        gradient = self._logits[: len(hidden)]
        if hidden.is_cpu or hidden.dtype == torch.float32:
            return gradient
        # cuBLAS takes operands of one type.
        narrow = self._scratch.flatten().view(hidden.dtype)[: gradient.numel()]
        return narrow.view_as(gradient).copy_(gradient)

    def profile(self, targets: Tensor, scores: Scores, upstream: Upstream, probed: Tensor) -> Profile:
        squares, sums, sizes = self._logits.new_zeros((3, self._logits.shape[1]))
        for gradient, scratch in self._gradient_blocks(targets, scores, upstream, Pass.KEEP):
            ones = scratch.new_ones(len(scratch))
            sums.addmv_(gradient.T, ones)
            sizes.addmv_(torch.abs(gradient, out=scratch).T, ones)
            squares.addmv_(scratch.square_().T, ones)
        return Profile(squares, sums, sizes, self._logits.index_select(0, probed))

    def split(
        self, targets: Tensor, scores: Scores, upstream: Upstream, hot: Tensor, projection: Tensor
    ) -> tuple[Tensor, Tensor]:
        gradient = self._logits[: len(targets)]
        return gradient.gather(1, hot.expand(len(gradient), -1)), gradient @ projection

    @staticmethod
    def clip(
        logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, lowest: float, highest: float
    ) -> tuple[Tensor, Tensor]:
        ratio = (logprobs - old_logprobs).exp().where(advantages != 0, 1)
        capped, floored = (advantages > 0) & (ratio > highest), (advantages < 0) & (ratio < lowest)
        surrogate = ratio.masked_fill(capped, highest).masked_fill(floored, lowest) * advantages
        return surrogate, surrogate.masked_fill(capped | floored, 0)

    @staticmethod
    def sequence_sums(values: Tensor, cu_seqlens: Tensor) -> Tensor:
        return torch.segment_reduce(values.double(), "sum", offsets=cu_seqlens, unsafe=True).float()

    def _gradient_blocks(
        self, targets: Tensor, scores: Scores, upstream: Upstream, kind: Pass
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Turns the logits into their gradient, and yields each block while it is in cache."""
        softcap, temperature = self.head.softcap, self.head.temperature
        # The gradient at a shifted logit s is exp(s) * (base + slope * s), plus `at_target` at the target.
        at_target, top_p = (upstream.logprobs / temperature)[:, None], scores.log_sum.neg().exp_()[:, None]
        slope = (upstream.entropy / -temperature)[:, None] * top_p
        base = slope * (scores.entropy - scores.log_sum)[:, None] - at_target * top_p
        has_slope = not slope.is_cpu or bool(slope.any())  # a GPU would have to be waited for
        columns = targets.clamp(min=0)[:, None]
        for rows, logits, scratch in self._blocks(len(targets)):
            if kind is Pass.RECOMPUTE:
                self._shift(self._finish(logits), scores.top[rows])
            cap_slope = None
            if softcap is not None:
                tanh = torch.add(scores.top[rows, None], logits, alpha=temperature).div_(softcap)
                cap_slope = tanh.square_().neg_().add_(1)
            if has_slope:
                powers = torch.exp(logits, out=scratch)
                logits.mul_(slope[rows]).add_(base[rows]).mul_(powers)
            else:
                logits.exp_().mul_(base[rows])
            logits.scatter_add_(1, columns[rows], at_target[rows])
            if cap_slope is not None:
                logits.mul_(cap_slope)
            yield logits, scratch

    def _multiply(self, hidden: Tensor) -> None:
        multiply_into(self._logits[: len(hidden)], hidden, self.head.weight.T)

    def _blocks(self, count: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
        for start in range(0, count, self._block_rows):
            rows = slice(start, min(start + self._block_rows, count))
            yield rows, self._logits[rows], self._scratch[: rows.stop - start]

    def _finish(self, logits: Tensor) -> Tensor:
        if self.head.bias is not None:
            logits.add_(self.head.bias)
        if self.head.softcap is not None:
            logits.div_(self.head.softcap).tanh_().mul_(self.head.softcap)
        return logits

    def _shift(self, logits: Tensor, top: Tensor) -> Tensor:
        logits.sub_(top[:, None])
        return logits if self.head.temperature == 1 else logits.div_(self.head.temperature)
