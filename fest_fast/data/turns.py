"""Finds what a chat template writes around the policy's turns, by rendering made-up conversations.

A template may rewrite earlier turns, so only what follows a mark in the latest one is ever taken.
"""

# ruff: noqa: RUF071

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from os.path import commonprefix
from typing import Any
from uuid import uuid4

from ..errors import InputError
from .chats import REASONING
from .conversations import thought
from .stops import Stops

Messages = list[dict[str, Any]]
_MARK = uuid4().hex  # which no text can guess, and no template escapes
_ASKED = {"role": "user", "content": "?"}
_RESULT = {"role": "tool", "name": "f", "tool_call_id": "call00000", "content": "?"}
_THINK, _THOUGHT = "<think>", re.compile(r"(?:\s*<think>)?(.*?)</think>\s*", re.DOTALL)
_OUTPUT = re.compile(r"<(tool_response|information|interpreter)>.*?</\1>|```output\n.*?```", re.DOTALL)


class Turns:
    def __init__(self, tokenizer: Any, stop_ids: Stops, write: Callable[..., str]) -> None:
        """`write` renders messages, with a generation prompt or without, and with any tools."""
        self._tokenizer, self._stop_ids, self._write = tokenizer, stop_ids, write
        self._ending, self._end_id = cache(self._find_ending), cache(self._find_end_id)
        self._spelt, self.require_a_place = cache(self._spell), cache(self._require_a_place)

    def _require_a_place(self, part: str) -> None:
        """For "tools" in the prompt, or for a message of this role after a turn of the policy."""
        if part == "tools":
            tool = {"name": _MARK, "description": "?", "parameters": {"type": "object", "properties": {}}}
            if _MARK not in self._write([_ASKED], True, [{"type": "function", "function": tool}]):
                raise InputError("the chat template does not show the model its tools")
        elif _MARK not in self._text_between(
            [(_RESULT if part == "tool" else {}) | {"role": part, "content": _MARK}]
        ):
            raise InputError(f"the chat template leaves out a message of the role {part}")

    def turn(self, messages: Messages) -> tuple[list[int], bytes]:
        """The ids and the mask of the last message, as the policy would write it after the others."""
        *before, turn = messages
        (_, think, after), calls = self._write(before, True).rpartition(_THINK), "tool_calls" in turn
        is_open, end = bool(think) and not after.strip(), self._end_id(calls)
        text = thought(turn) + turn["content"]
        if is_templated := calls or end is not None:
            text = self._written(before, turn, (think + after) * is_open)
        if is_open and text.lstrip().startswith(_THINK):
            text = text.lstrip().removeprefix(_THINK).removeprefix(after)
        elif is_open and is_templated and "</think>" not in text:
            text = "\n</think>\n\n" + text
        encode = partial(self._encode, after="\n" * is_templated)
        ids = encode(text)
        if length := self._stop_ids.length_to_string(ids):
            ids = ids[:length]
        else:
            while ids and ids[-1] in self._stop_ids:
                ids.pop()
            ids.append(self._stop_ids[0] if end is None else end)
        outputs = [range(*(len(encode(text[:at])) for at in x.span())) for x in _OUTPUT.finditer(text)]
        unwritten = set(range(len(ids))) if turn.get("weight") == 0 else set[int]().union(*outputs)
        return ids, bytes(place not in unwritten for place in range(len(ids)))

    def _written(self, before: Messages, turn: dict[str, Any], think: str) -> str:
        """What the template writes for it, from where the prompt ends, or opens `think`, to its end."""
        before = [*before[:-1], before[-1] | {"content": f"{before[-1]['content']}{_MARK}."}]
        text, reasoning, as_text = turn["content"], turn.get("reasoning_content"), thought(turn)
        if not reasoning and (inline := _THOUGHT.match(text)):
            text, reasoning, as_text = text[inline.end() :], inline[1].strip("\n"), inline[0]
        kept = text.replace("</think>", f"{_MARK}t")  # some templates drop all before one
        bare = {key: x for key, x in turn.items() if key not in REASONING} | {"content": kept}

        def write(message: dict[str, Any]) -> str:
            written = self._after_mark([*before, message], False).replace(f"{_MARK}t", "</think>")
            return written.removesuffix(self._ending("tool_calls" in turn)[1])

        # Some templates open a turn with more than they write in a finished one.
        opening = self._after_mark(before, True).removesuffix(think)
        opening = commonprefix([opening, write(_made_up_turn(_ASKED))])
        plain = write(bare)
        whole = write(bare | dict.fromkeys(REASONING, reasoning)) if reasoning else plain
        if whole != plain and whole.startswith(opening):
            return whole.removeprefix(opening)
        if not plain.startswith(opening):
            raise InputError("the chat template writes a turn that does not follow from its own prompt")
        return as_text * bool(reasoning or _THINK not in plain) + plain.removeprefix(opening)

    def _find_end_id(self, is_call: bool) -> int | None:
        """The stop id that ends a turn. For some templates, it is the one that opens the next message."""
        with suppress(InputError):
            text = self._ending(is_call)[1] or self._text_between([_RESULT if is_call else _ASKED])
            return next((token for token in self._encode(text)[:1] if token in self._stop_ids), None)
        return None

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
            raise InputError("the chat template leaves out the assistant's calls, or a message's text")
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
    answer = _RESULT | answer
    function = {"name": answer["name"], "arguments": {"x": f"{_MARK}."}}
    call = {"id": answer["tool_call_id"], "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call]}
