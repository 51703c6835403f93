"""What a backend does to one chunk of tokens, and how large a chunk may be."""

import math
from abc import ABC, abstractmethod
from enum import Enum

from torch import Tensor

from ._chunks import even_chunks, round_up, whole_tiles
from ._records import Head, Profile, Scores, Upstream

MIB = 2**20
REPAIRS_AT_ONCE = 4  # chunks whose cold columns reach the weight's gradient together
_SCORING_WORKSPACE = 64 * MIB
_TO_SORT = 12  # vectors of V floats, to profile and sort the columns
_FEWEST_ROWS = 128  # of a chunk that is cut to make room for hot columns


class Pass(Enum):
    """What a call makes of the logits."""

    SCORE = "score"  # scores only
    KEEP = "keep"  # scores, and the logits are kept to become their gradient
    RECOMPUTE = "recompute"  # the gradient, from scores made earlier


class Backend(ABC):
    """Lives for one call, and owns that call's workspace. One made for KEEP serves every pass."""

    default_workspace: int
    most_rows: int
    most_rows_if_hot: int
    vectors: int  # that the cold columns are repaired with

    def __init__(
        self, head: Head, tokens: int, kind: Pass, workspace_bytes: int | None, longest_sequence: int = 0
    ) -> None:
        self.head, self.kind = head, kind
        budget = self.default_workspace if workspace_bytes is None else workspace_bytes
        fixed, per_row = self._footprint()
        if kind is Pass.SCORE:
            budget = min(budget, max(_SCORING_WORKSPACE, fixed + per_row))
        else:
            per_row += 4 * head.weight.shape[1]  # hidden's gradient is staged in fp32
        if budget < fixed + per_row:
            raise ValueError(f"workspace_bytes is {budget}, but one token needs {fixed + per_row}")
        self._cut(tokens, longest_sequence, (budget - fixed) // per_row, self.most_rows)

        vocab, width = head.weight.shape
        hot = self._columns_to_keep()
        self.hot_columns = hot if kind is Pass.KEEP and hot < vocab and tokens else 0  # 0: all are exact
        if self.hot_columns:
            # They take their room from the chunk, so the call holds no more than an exact one.
            exact_bytes = fixed + self.rows * per_row
            self.hot_at_once = min(round_up(exact_bytes // 8 // (4 * width) + 1, 128), hot)
            fixed += 4 * width * self.hot_at_once + 4 * vocab * (
                _TO_SORT + 3 * self.vectors + 2 * REPAIRS_AT_ONCE
            )
            per_row += self._hot_bytes(hot)
            if budget < fixed + per_row:
                raise ValueError(f"workspace_bytes is {budget}, too little for a grad_vocab under 1")
            fewest = min(_FEWEST_ROWS, self.rows, (budget - fixed) // per_row)
            capacity = max((exact_bytes - fixed) // per_row, fewest)
            self._cut(tokens, longest_sequence, capacity, min(self.most_rows_if_hot, self.most_rows))
            self.hot_columns = self._columns_to_keep()
        self._allocate()

    def _columns_to_keep(self) -> int:
        """With room for every target of a chunk."""
        return round_up(max(math.ceil(self.head.grad_vocab * len(self.head.weight)), self.rows), 16)

    def _cut(self, tokens: int, longest_sequence: int, capacity: int, most_rows: int) -> None:
        self.chunks = even_chunks(0, tokens, min(capacity, most_rows))
        if longest_sequence > capacity:
            self.rows = whole_tiles(capacity)
        elif longest_sequence:  # a larger chunk is cheaper than a fourth product
            self.rows = min(max(longest_sequence, most_rows), capacity, tokens)
        else:
            self.rows = self.chunks[0].stop if tokens else 1

    @abstractmethod
    def _hot_bytes(self, columns: int) -> int:
        """That `split` takes for each token."""

    @abstractmethod
    def _footprint(self) -> tuple[int, int]:
        """The workspace's bytes: those that are fixed, and those for each token of a chunk."""

    @abstractmethod
    def _allocate(self) -> None:
        """Makes the workspace for `self.rows` tokens."""

    @abstractmethod
    def score(self, hidden: Tensor, targets: Tensor, out: Scores, kind: Pass) -> None:
        """One product with the vocabulary, for SCORE or KEEP."""

    @abstractmethod
    def logit_gradient(
        self, hidden: Tensor, targets: Tensor, scores: Scores, upstream: Upstream, kind: Pass
    ) -> Tensor:
        """[rows, V], in the workspace. KEEP uses the last `score`'s logits; RECOMPUTE costs a product."""

    @abstractmethod
    def profile(self, targets: Tensor, scores: Scores, upstream: Upstream, probed: Tensor) -> Profile:
        """Of the gradient G of the kept logits. `split` follows it, with the same first arguments."""

    @abstractmethod
    def split(
        self, targets: Tensor, scores: Scores, upstream: Upstream, hot: Tensor, projection: Tensor
    ) -> tuple[Tensor, Tensor]:
        """G on the `hot` columns, and in fp32 G @ `projection`, which is [V, vectors]."""

    @staticmethod
    @abstractmethod
    def clip(
        logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, lowest: float, highest: float
    ) -> tuple[Tensor, Tensor]:
        """min(rho * A, clip(rho) * A) for each token, and its derivative by log p. Both are 0 if A is."""

    @staticmethod
    @abstractmethod
    def sequence_sums(values: Tensor, cu_seqlens: Tensor) -> Tensor:
        """Adds in a fixed order."""

    @staticmethod
    def readable(matrix: Tensor) -> Tensor:
        """`matrix`, copied if this backend cannot read its layout."""
        return matrix
