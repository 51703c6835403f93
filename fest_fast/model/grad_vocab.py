"""`model.grad_vocab` in a run: the share of the head's columns that are exact, and what it leaves out."""

import math
from functools import partial

import torch
from torch import Tensor

from ..distributed.ranks import Ranks
from ..records import Saved, State

# Of the logits' gradient's norm. The hidden states' gradient is off by up to 4 times as much.
MOST_LEFT_OUT = 0.0015
_WIDEST = 0.5  # beyond this, the exact path is faster


class GradVocab:
    def __init__(self, share: float) -> None:
        self._asked = self.share = share
        self._squares: list[Tensor] = []  # for each call of a kernel: of what it left out, and of the whole

    def watch(self, hidden: Tensor, left_out: Tensor | float) -> None:
        """A call counts by the size of its gradient, so the entropy bonus alone counts for little."""
        if self.share < 1 and hidden.requires_grad:
            hidden.register_hook(partial(self._note, left_out))

    def clear(self) -> None:
        self._squares.clear()

    def left_out(self, ranks: Ranks) -> float:
        """Over all ranks, since `clear`."""
        own = torch.stack(self._squares).sum(0).tolist() if self._squares else [0.0, 0.0]
        cold, whole = map(sum, zip(*ranks.gather(own), strict=True))
        return math.sqrt(cold / whole) if 0 < whole < math.inf else 0.0

    def widen(self) -> None:
        self.share = 2 * self.share if 2 * self.share <= _WIDEST else 1.0

    def state_dict(self) -> State:
        return State(values={"grad_vocab": [self._asked, self.share]})

    def load_state_dict(self, saved: Saved) -> None:
        """A branch that asks for another share begins with it."""
        asked, widened = saved.values["grad_vocab"]
        self.share = widened if asked == self._asked else self._asked

    def _note(self, left_out: Tensor | float, gradient: Tensor) -> None:
        square = torch.linalg.vector_norm(gradient, dtype=torch.float32).double().square()
        self._squares.append(torch.stack([square * left_out**2, square]))
