"""Reads a cell as a problem or a demo: it may hold text, a chat, or a list that was written out."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any, Literal

from ..errors import InputError, explaining
from ..escapes import as_typed
from .chats import is_chat, read_chat, read_text
from .conversations import Conversation, Transcript
from .rows import quoted

DIALOGUES = ["messages", "conversations"]  # the columns that hold both a problem and its demo
AnsweredBy = Literal["nobody", "tools", "an environment"]  # who replies to the turns of a rollout
_WRITTEN_LIST = re.compile(r"""\[\s*(['"]).*['"]\s*\]""", re.DOTALL)
_WRITTEN_OBJECT = re.compile(
    r"""(\[\s*)?\{\s*['"](role|content|from|value|ground_truth|style|text|label|A)['"]\s*:"""
)
# numpy prints no commas, and Python would read ['a' 'b'] as ['ab'].
_ITEM_END = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|\})(\s+(?=['"{]))?""", re.DOTALL)


def is_missing(value: Any) -> bool:
    return value is None or value != value  # pandas writes a missing value as NaN


def read_problem(cell: Any, column: str, answered_by: AnsweredBy = "nobody") -> Conversation:
    """A dialogue that cannot be read costs its row. A prompt's chat refuses the file."""
    if not is_chat(cell):
        return Conversation.of(read_text(cell, "the problem"))
    chat = read_chat(cell)
    problem = Conversation(chat[: _demo_start(chat, answered_by)]) if column in DIALOGUES else chat
    roles = [message.role for message in problem]
    if chat and not problem.fault and ("user" not in roles or roles[-1] not in ("user", "tool")):
        problem = problem.asking(problem.question, fault="with a prompt that ends on no question")
    if problem.fault and column not in DIALOGUES:
        raise InputError(f"the problem is a chat {problem.fault}; its roles are {roles[-9:]}")
    return problem if problem.question or problem.fault else Conversation()


def read_demo(cell: Any, column: str, holds_the_problem: bool, answered_by: AnsweredBy = "nobody") -> str:
    """In a column that `holds_the_problem` too, it is what `read_problem` leaves."""
    if column == "target" and type(cell) in (int, float):  # a number to reach, as in Countdown
        return ""
    if isinstance(cell, list) and cell and all(isinstance(item, str) for item in cell):
        cell = next((item for item in cell if item.strip()), "")  # several solutions
    if not is_chat(cell):
        return read_text(cell, "the demo")
    chat = read_chat(cell)
    start = _demo_start(chat, answered_by if holds_the_problem else "an environment")
    end = max((n + 1 for n, message in enumerate(chat) if message.role == "assistant"), default=0)
    if chat and not end and column not in DIALOGUES:
        raise InputError("the demo has no assistant's message")
    opening = "" if holds_the_problem else Conversation(chat[:start]).question
    return Transcript.of(Conversation(chat[start:end]), opening) if start < end else ""


def _demo_start(chat: Conversation, answered_by: AnsweredBy) -> int:
    """At the first turn from which a rollout could go on to the chat's end, and so to its gold."""
    questions = (n for n, x in enumerate(chat) if x.role == "user" and "<tool_response>" not in x.content)
    first = {"nobody": len(chat) - 1, "tools": max(questions, default=0), "an environment": 0}[answered_by]
    return next((n for n, x in enumerate(chat) if n >= first and x.role == "assistant"), len(chat))


def table_cell(text: str) -> Any:
    """A table has only text, so a chat or a list in it was written out as JSON or as Python."""
    return _literal(text) if _WRITTEN_OBJECT.match(text) else written_texts(text)


def written_texts(text: str) -> Any:
    """The list, if the text is one of quoted strings. [1, 2] is left alone: it is also an interval."""
    value = written_list(text) if _WRITTEN_LIST.fullmatch(text) else None
    return value if isinstance(value, list) and all(isinstance(item, str) for item in value) else text


def written_list(cell: Any) -> Any:
    """The list, if the cell is one that was written out; or else the cell."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(InputError):
            return _literal(cell)
    return cell


def _literal(text: str) -> Any:
    """A list or an object that was written out as JSON, as Python or by numpy."""
    if "'" not in text.partition('"')[0]:  # Python, too, opens with " where a string has an apostrophe
        with suppress(ValueError, RecursionError):
            return as_typed(json.loads(text))
    # Python warns of LaTeX's backslashes, but keeps them.
    with explaining(f"{quoted(text)} is neither JSON nor Python"), warnings.catch_warnings(action="ignore"):
        return as_typed(ast.literal_eval(_ITEM_END.sub(lambda x: f"{x[1]}," if x[2] else x[1], text)))
