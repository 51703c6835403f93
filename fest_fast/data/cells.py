"""Gets the text out of a cell, which may hold a chat or a list."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Container
from typing import Any

from ..errors import InputError, first_line
from ..escapes import as_typed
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


class Chat(str):
    """A problem that was more than one message of the user's. As text it is all that the model is told."""

    messages: list[dict[str, Any]]
    lost_system: bool

    @classmethod
    def of(cls, messages: list[dict[str, Any]], lost_system: bool = False) -> str:
        if len(messages) == 1 and not lost_system:
            return messages[0]["content"]
        turns = (f"{each['role']}: " * (len(messages) > 1) + each["content"] for each in messages)
        chat = cls("\n\n".join(turns))
        chat.messages, chat.lost_system = messages, lost_system
        return chat


def messages_of(problem: str) -> list[dict[str, Any]]:
    return problem.messages if isinstance(problem, Chat) else [{"role": "user", "content": problem}]


def chat_column(problem: str) -> dict[str, Any]:
    """For a file that is written: beside the problem as text, what lets a chat be read back as one."""
    return {"messages": problem.messages} if isinstance(problem, Chat) else {}


def last_turn(problem: str) -> str:
    return problem.messages[-1]["content"] if isinstance(problem, Chat) else problem


def with_last_turn(problem: str, text: str) -> str:
    if not isinstance(problem, Chat):
        return text
    return Chat.of([*problem.messages[:-1], {"role": "user", "content": text}], problem.lost_system)


def is_missing(value: Any) -> bool:
    return value is None or value != value  # pandas writes a missing value as NaN


def written_list(text: str) -> list[Any] | None:
    """The list, if the text is one of quoted strings. [1, 2] is left alone: it is also an interval."""
    if not _WRITTEN_LIST.fullmatch(text):
        return None
    try:
        value = literal(text)
    except InputError:
        return None
    return value if isinstance(value, list) and all(isinstance(item, str) for item in value) else None


def table_cell(text: str) -> Any:
    """A table has only text, so a chat or a list in it was written out as JSON or as Python."""
    return literal(text) if _WRITTEN_OBJECT.match(text) else written_list(text) or text


def problem_text(cell: Any, column: str, keep_system: bool = False) -> str:
    if not _is_chat(cell):
        return _text(cell, "the problem")
    kept = [message for message in cell if keep_system or _role(message) != "system"]
    lost_system, roles = len(kept) < len(cell), list(map(_role, kept))
    if column in DIALOGUES and roles[-2:] == ["user", "assistant"]:  # that one is the demo
        kept, roles = kept[:-1], roles[:-1]
    if roles[-1:] not in ([], ["user"]) or not _SPEAKERS.issuperset(roles):
        raise InputError(f"the problem's chat must end with the user's message; its roles are {roles[-9:]}")
    messages = [
        {key: value for key, value in message.items() if value is not None}  # such as tool_calls
        | {"role": role, "content": _content(message, "the problem")}
        for role, message in zip(roles, kept, strict=True)
    ]
    return Chat.of(messages, lost_system) if messages and messages[-1]["content"] else ""


def demo_text(cell: Any, column: str, sure: list[str], asked_in: Container[str] = ()) -> str:
    """Outside the `sure` columns, a cell that is not text is no demo, and no fault.

    A chat of several turns is one only if the problem is `asked_in` it too.
    """
    if column == "target" and type(cell) in (int, float):  # a number to reach, as in Countdown
        return ""
    if isinstance(cell, list) and cell and all(isinstance(item, str) for item in cell):
        cell = next((item for item in cell if item.strip()), "")  # several solutions
    try:
        if not _is_chat(cell):
            return _text(cell, "the demo")
        turns = [message for message in cell if _role(message) != "system"]
        roles, is_dialogue = list(map(_role, turns)), column in DIALOGUES
        has_its_problem = is_dialogue and (column in asked_in or roles in (["user"], ["user", "assistant"]))
        if roles not in ([], ["assistant"]) and not has_its_problem:
            raise InputError("the demo must be a single assistant message, after any system message")
        return _content(turns[-1], "the demo") if roles[-1:] == ["assistant"] else ""
    except InputError:
        if column in sure:
            raise
        return ""


def _is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(message, dict) for message in cell)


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


def _content(message: dict[str, Any], what: str) -> str:
    content = message.get("content", message.get("value")) or ""
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise InputError(f"{what} has a part that is not text")
        content = "".join(part["text"] for part in content)
    return _text(content, what)


def _role(message: dict[str, Any]) -> str:
    role = str(message.get("role", message.get("from")))
    return _ROLES.get(role, role)


def literal(text: str) -> Any:
    """A list or an object that was written out as JSON, as Python or by numpy."""
    try:
        if "'" not in text.partition('"')[0]:
            return as_typed(json.loads(text))
    except (ValueError, RecursionError):
        pass  # Python, too, opens with " where a string has an apostrophe
    try:
        with warnings.catch_warnings(action="ignore"):  # of LaTeX's backslashes, which Python keeps
            return as_typed(ast.literal_eval(_ITEM_END.sub(lambda item: item[1] + "," * bool(item[2]), text)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(f"{quoted(text)} is neither JSON nor Python: {first_line(error)}") from None
