"""`rollout.cut_loops`: finds where a response has begun to repeat itself exactly."""

from collections.abc import Iterable

# A loop is one stretch that fills so many last tokens, and comes so many times.
LEAST_TOKENS, LEAST_REPEATS = 256, 4
# Only lengths that are multiples of this are tried, so that the cut does not depend on when we look.
STRIDE = 64


class Repetition:
    """Reads one response as it grows. `cut` is the first length at which it ends in a loop."""

    def __init__(self) -> None:
        self._tokens = ""  # a character each, since a string is searched in C
        self.cut: int | None = None

    def __len__(self) -> int:
        return len(self._tokens)

    def read(self, ids: Iterable[int]) -> int | None:
        tried = len(self._tokens) // STRIDE * STRIDE
        self._tokens += "".join(map(chr, ids))
        for end in range(max(tried + STRIDE, LEAST_TOKENS), len(self._tokens) + 1, STRIDE):
            if not self.cut and _ends_in_a_loop(self._tokens, end):
                self.cut = end
        return self.cut


def _ends_in_a_loop(tokens: str, end: int) -> bool:
    """The stretch that is tried reaches back to where the last tokens came before."""
    last = end - LEAST_TOKENS // 2
    before = tokens.rfind(tokens[last:end], last - end // LEAST_REPEATS, end - 1)
    period = last - before
    start = end - max(LEAST_TOKENS, LEAST_REPEATS * period)
    return before >= 0 and tokens[start : end - period] == tokens[start + period : end]
