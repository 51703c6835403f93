"""Reads a cell as a problem or a demo: it may hold text, a chat, or a list that was written out."""

import ast
import json
import re
import unicodedata
import warnings
from contextlib import suppress
from typing import Any

from ..errors import InputError, first_line
from ..escapes import as_typed
from .conversations import Conversation, Message
from .rows import quoted

DIALOGUES = ["messages", "conversations"]  # the columns that hold both a problem and its demo
_ROLES = {"human": "user", "gpt": "assistant"}  # ShareGPT's
_SPEAKERS = {"system", "developer", "user", "assistant", "tool"}
_WRITTEN_LIST = re.compile(r"""\[\s*(['"]).*['"]\s*\]""", re.DOTALL)
_WRITTEN_OBJECT = re.compile(
    r"""(\[\s*)?\{\s*['"](role|content|from|value|ground_truth|style|text|label|A)['"]\s*:"""
)
# numpy prints no commas, and Python would read ['a' 'b'] as ['ab'].
_ITEM_END = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|\})(\s+(?=['"{]))?""", re.DOTALL)
_SEPARATE_ACCENT = re.compile("[\u0300-\u036f]")


def is_missing(value: Any) -> bool:
    return value is None or value != value  # pandas writes a missing value as NaN


def is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(message, dict) for message in cell)


def read_problem(cell: Any, column: str) -> Conversation:
    if not is_chat(cell):
        return Conversation.of(_text(cell, "the problem"))
    roles = list(map(_role, cell))
    if column in DIALOGUES and roles[-2:] == ["user", "assistant"]:  # that one is the demo
        cell, roles = cell[:-1], roles[:-1]
    if roles[-1:] not in ([], ["user"]) or not _SPEAKERS.issuperset(roles):
        raise InputError(f"the problem's chat must end with the user's message; its roles are {roles[-9:]}")
    problem = Conversation(_message(each, "the problem") for each in cell)
    return problem if problem.question else Conversation()


def read_demo(cell: Any, column: str, holds_the_problem: bool) -> str:
    """A chat of several turns is a demo only in the column that `holds_the_problem` too."""
    if column == "target" and type(cell) in (int, float):  # a number to reach, as in Countdown
        return ""
    if isinstance(cell, list) and cell and all(isinstance(item, str) for item in cell):
        cell = next((item for item in cell if item.strip()), "")  # several solutions
    if not is_chat(cell):
        return _text(cell, "the demo")
    turns = [message for message in cell if _role(message) != "system"]
    roles = list(map(_role, turns))
    is_dialogue = column in DIALOGUES and (holds_the_problem or roles in (["user"], ["user", "assistant"]))
    if roles not in ([], ["assistant"]) and not is_dialogue:
        raise InputError("the demo must be a single assistant message, after any system message")
    return _message(turns[-1], "the demo").content if roles[-1:] == ["assistant"] else ""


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
    if "'" not in text.partition('"')[0]:
        with suppress(
            ValueError, RecursionError
        ):  # Python, too, opens with " where a string has an apostrophe
            return as_typed(json.loads(text))
    try:
        with warnings.catch_warnings(action="ignore"):  # of LaTeX's backslashes, which Python keeps
            return as_typed(ast.literal_eval(_ITEM_END.sub(lambda x: f"{x[1]}," if x[2] else x[1], text)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(f"{quoted(text)} is neither JSON nor Python: {first_line(error)}") from None


def _text(value: Any, what: str) -> str:
    """Empty if it is blank."""
    if not isinstance(value, str):
        raise InputError(f"{what} must be text or a list of messages, not {type(value).__name__}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeError:
            raise InputError(f"{what} has half of a surrogate pair, which no tokenizer takes") from None
        if not unicodedata.is_normalized("NFC", value) and _SEPARATE_ACCENT.search(value):
            value = unicodedata.normalize("NFC", value)
    return "" if value.isspace() else value


def _message(message: dict[str, Any], what: str) -> Message:
    content = message.get("content", message.get("value")) or ""
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise InputError(f"{what} has a part that is not text")
        content = "".join(part["text"] for part in content)
    plain = Message(_role(message), _text(content, what))
    extra = {
        k: x for k, x in message.items() if x is not None and k not in ("role", "content", "from", "value")
    }
    return plain._replace(extra=json.dumps(extra, default=str)) if extra else plain


def _role(message: dict[str, Any]) -> str:
    role = str(message.get("role", message.get("from")))
    return _ROLES.get(role, role)
