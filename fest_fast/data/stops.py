"""What ends a response. It follows from the ids alone, so both engines, every rank and the demos agree."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache


class Stops(list[int]):
    """The ids that end a response. So does the token that completes one of `strings`."""

    def __init__(
        self, ids: Iterable[int], strings: Sequence[str] = (), decode: Callable[[list[int]], str] = str
    ) -> None:
        super().__init__(ids)
        self.strings, self._decode = strings, decode
        # A token has a byte or more, and a tokenizer may drop the space before the first that it decodes.
        self._window = max((len(string.encode()) for string in strings), default=0) + 2
        self.may_complete = cache(self._may_complete)

    def ended(self, ids: list[int]) -> bool:
        """If not, a finished response was cut off."""
        return ids[-1] in self or self.length_to_string(ids, len(ids) - 1) is not None

    def length_to_string(self, ids: list[int], start: int = 0) -> int | None:
        """How many of the ids it takes to write a stop string, given that the first `start` have none."""
        for end in range(start + 1, len(ids) + 1) if self.strings else ():
            if self.may_complete(ids[end - 1]):
                tail = self._decode(ids[max(end - self._window, 0) : end])
                if any(string in tail for string in self.strings):
                    return end
        return None

    def _may_complete(self, token: int) -> bool:
        """Spares most tokens the decoding. Doubled, a token shows its leading space."""
        text = self._decode([token, token])
        return any(s[-1] in text or ("\ufffd" in text and not s[-1].isascii()) for s in self.strings)


def up_to_stop(text: str, strings: Sequence[str]) -> str:
    """With the first stop string, and without whatever else its last token holds."""
    return text[: min((text.find(s) + len(s) for s in strings if s in text), default=len(text))]


def shortened_demos(demos: Iterable[str], strings: Sequence[str]) -> list[str]:
    """A line for the summary, if there are any."""
    count = sum(len(up_to_stop(demo, strings)) < len(demo.rstrip()) for demo in demos)
    return [f"{count:,} demos go on past a string of rollout.stop, and are cut there"] if count else []
