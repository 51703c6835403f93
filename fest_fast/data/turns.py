"""Finds what a chat template writes around the policy's turns, by rendering made-up conversations.

A template may rewrite earlier turns, so only what follows a mark in the latest one is ever taken.
"""

# ruff: noqa: RUF071

import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from os.path import commonprefix
from typing import Any
from uuid import uuid4

from ..errors import InputError

Messages = list[dict[str, Any]]
_MARK = uuid4().hex  # which no text can guess, and no template escapes
_ASKED = {"role": "user", "content": "?"}
_RESULT = {"role": "tool", "name": "f", "tool_call_id": "call00000", "content": "?"}


class Turns:
    def __init__(
        self, tokenizer: Any, stop_ids: Sequence[int], write: Callable[[Messages, bool], str]
    ) -> None:
        """`write` renders messages, with a generation prompt or without."""
        self._tokenizer, self._stop_ids, self._write = tokenizer, stop_ids, write
        self._ending, self._spelt = cache(self._find_ending), cache(self._spell)

    def require_a_place(self, role: str) -> None:
        """For a message of this role after a turn of the policy."""
        message = _RESULT if role == "tool" else _ASKED
        if f"<{_MARK}>" not in self._text_between([message | {"content": f"<{_MARK}>"}]):
            raise InputError(f"it leaves out a message of the role {role}")

    def between(self, turn_ids: list[int], messages: Messages) -> list[int]:
        held: list[list[int]] = []

        def as_text(value: Any) -> Any:
            """What would be read as a special token is kept from the template, and spelt out."""
            if not isinstance(value, str) or self._special.isdisjoint(ids := self._encode(value)):
                return value
            held.append([each for token in ids for each in self._spelt(token)])
            return f"{_MARK}x{len(held) - 1}x"

        text = self._text_between([{key: as_text(x) for key, x in each.items()} for each in messages])
        ids = []
        for place, piece in enumerate(re.split(rf"{_MARK}x(\d+)x", text)):
            ids += held[int(piece)] if place % 2 else self._encode(piece)
        return ids[1:] if ids[:1] == turn_ids[-1:] and ids[0] in self._special else ids

    def _text_between(self, messages: Messages) -> str:
        """From the turn's end-of-turn token on."""
        is_call = messages[0]["role"] == "tool"
        text = self._after_mark([_ASKED, _made_up_turn(messages[0]), *messages], True)
        return text[len(commonprefix([text, self._ending(is_call)[0]])) :]

    def _find_ending(self, is_call: bool) -> tuple[str, str]:
        """What follows a last turn's text, or its call's argument: the policy's part, and the rest."""
        text = self._after_mark([_ASKED, _made_up_turn(_RESULT if is_call else _ASKED)], False)
        stops = filter(None, self._tokenizer.convert_ids_to_tokens(list(self._stop_ids)))
        own = len(text.removesuffix(self._ending(False)[1])) if is_call else 0
        own = min((text.find(stop) for stop in stops if stop in text), default=own)
        return text[:own], text[own:]

    def _after_mark(self, messages: Messages, opens_a_turn: bool) -> str:
        _, mark, text = self._write(messages, opens_a_turn).partition(f"{_MARK}.")
        if not mark:
            raise InputError(f"it leaves out the assistant's {'text' if messages[1]['content'] else 'calls'}")
        return text

    def _encode(self, text: str, after: str = "\n") -> list[int]:
        """As in the middle of a text: SentencePiece puts a space at the start of one."""
        before, whole, alone = self._tokenizer(
            [after, after + text, text], add_special_tokens=False
        ).input_ids
        return whole[len(before) :] if whole[: len(before)] == before else alone

    def _spell(self, token: int) -> list[int]:
        if token not in self._special:
            return [token]
        letters = self._tokenizer.convert_ids_to_tokens(token)
        return [each for letter in letters for each in self._encode(letter) if each not in self._special]

    @cached_property
    def _special(self) -> set[int]:
        """The ids that no text may become. Some tokenizers add runs of spaces, which are text."""
        added = {n for n, x in self._tokenizer.added_tokens_decoder.items() if x.content.strip().strip("▁")}
        return added - {self._tokenizer.unk_token_id} | {*self._stop_ids}


def _made_up_turn(answer: dict[str, Any]) -> dict[str, Any]:
    """One that this message could follow."""
    if answer["role"] != "tool":
        return {"role": "assistant", "content": f"{_MARK}."}
    function = {"name": answer["name"], "arguments": {"x": f"{_MARK}."}}
    call = {"id": answer["tool_call_id"], "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call]}
