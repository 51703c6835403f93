"""Holds many prompts in little memory."""

from array import array
from collections.abc import Sequence
from typing import overload

from ..records import Prompt
from .examples import Example


class PackedPrompts(Sequence[Prompt]):
    """Four bytes a token, where lists of Python's integers take forty. Each prompt is made on demand."""

    def __init__(self) -> None:
        self._ids, self._bounds = array("i"), array("q", [0])
        self._answers: list[tuple[str, tuple[str, ...], bytes, str, str]] = []

    def append(self, ids: list[int], example: Example) -> None:
        self._ids.fromlist(ids)
        self._bounds.append(len(self._ids))
        self._answers.append(
            (example.answer, example.choices, example.row, example.full_answer, example.question)
        )

    def __len__(self) -> int:
        return len(self._answers)

    @overload
    def __getitem__(self, index: int) -> Prompt: ...
    @overload
    def __getitem__(self, index: slice) -> list[Prompt]: ...
    def __getitem__(self, index: int | slice) -> Prompt | list[Prompt]:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        ids, gold = self._ids[self._bounds[place] : self._bounds[place + 1]], self._answers[place]
        return Prompt(ids.tolist(), gold[0], None, *gold[1:])
