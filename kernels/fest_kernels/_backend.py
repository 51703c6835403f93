"""What a backend does to one chunk of tokens, and how large a chunk may be."""

from abc import ABC, abstractmethod
from enum import Enum

from torch import Tensor

from ._records import Head, Scores, Upstream

MIB = 2**20
_SCORING_WORKSPACE = 64 * MIB
_ROW_MULTIPLE = 128  # whole matrix tiles, for our kernels and for cuBLAS


class Pass(Enum):
    """What a call makes of the logits."""

    SCORE = "score"  # scores only
    KEEP = "keep"  # scores, and the logits are kept to become their gradient
    RECOMPUTE = "recompute"  # the gradient, from scores made earlier


class Backend(ABC):
    """Lives for one call, and owns that call's workspace."""

    default_workspace: int
    most_rows: int

    def __init__(self, head: Head, tokens: int, kind: Pass, workspace_bytes: int | None) -> None:
        self.head, self.kind = head, kind
        budget = self.default_workspace if workspace_bytes is None else workspace_bytes
        fixed, per_row = self._footprint()
        if kind is Pass.SCORE:
            budget = min(budget, max(_SCORING_WORKSPACE, fixed + per_row))
        else:
            per_row += 4 * head.weight.shape[1]  # the schemes stage hidden's gradient in fp32
        if budget < fixed + per_row:
            raise ValueError(f"workspace_bytes is {budget}, but one token needs {fixed + per_row}")
        self.rows = _even_chunk(tokens, min((budget - fixed) // per_row, self.most_rows))
        self.chunks = [slice(start, start + self.rows) for start in range(0, tokens, self.rows)]
        self._allocate()

    @abstractmethod
    def _footprint(self) -> tuple[int, int]:
        """The workspace's bytes: those that are fixed, and those for each token of a chunk."""

    @abstractmethod
    def _allocate(self) -> None:
        """Makes the workspace for `self.rows` tokens."""

    @abstractmethod
    def score(self, hidden: Tensor, targets: Tensor, out: Scores) -> None:
        """One product with the vocabulary."""

    @abstractmethod
    def logit_gradient(self, hidden: Tensor, targets: Tensor, scores: Scores, upstream: Upstream) -> Tensor:
        """[rows, V], in the workspace. KEEP uses the last `score`'s logits; RECOMPUTE costs a product."""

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


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _even_chunk(tokens: int, capacity: int) -> int:
    """The fewest chunks that fit, of one size: a short last chunk would still pay for all of the head."""
    multiple = _ROW_MULTIPLE if capacity >= _ROW_MULTIPLE else 1
    capacity -= capacity % multiple
    if tokens <= capacity:
        return max(tokens, 1)
    chunks = -(-tokens // capacity)
    return round_up(-(-tokens // chunks), multiple)
