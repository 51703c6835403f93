"""Reads OpenAI's messages and ShareGPT's, and a row's tools, into the form that chat templates take."""

import json
import re
import unicodedata
from typing import Any

from ..errors import InputError
from .conversations import Conversation, Message

REASONING = ("reasoning_content", "reasoning", "thinking")  # files and templates differ in the key
_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant"}
_ROLES |= dict.fromkeys(("observation", "function", "ipython"), "tool")
_SPEAKERS = {"system", "developer", "user", "assistant", "tool"}
_WRAPPED = re.compile(r"\s*<tool_response>\s*(.*?)\s*</tool_response>\s*", re.DOTALL)  # as in Hermes' data
_SEPARATE_ACCENT = re.compile("[\u0300-\u036f]")


def read_chat(cell: list[dict[str, Any]]) -> Conversation:
    """A message that cannot be read has a `fault`. Each tool's result is given its call's name and id."""
    messages, unanswered = [], list[dict[str, Any]]()
    for given in cell:
        speaker = str(given.get("role", given.get("from"))).strip().lower()
        role = _ROLES.get(speaker, speaker)
        try:
            if role not in _SPEAKERS:
                raise InputError(f"the unknown role {role[:40]!r}")
            content, extra = _parts(given, speaker, role)
            if role == "assistant":
                unanswered = list(extra.get("tool_calls", ()))
            elif role == "tool" and unanswered:
                call = next((x for x in unanswered if x["id"] == extra.get("tool_call_id")), unanswered[0])
                unanswered.remove(call)
                extra = {"name": call["function"]["name"], "tool_call_id": call["id"]} | extra
            read_text(json.dumps(extra, default=str, ensure_ascii=False), "a message that")
            is_wrapped = role == "tool" and content and not _WRAPPED.sub("", content)
            for text in _WRAPPED.findall(content) if is_wrapped else [content]:
                messages.append(Message(role, text, json.dumps(dict(sorted(extra.items())), default=str)))
        except InputError as error:
            messages.append(Message(role, "", fault=f"with {error}"))
    return Conversation(messages)


def read_tools(cell: Any) -> list[dict[str, Any]]:
    """Empty unless it is a list of JSON schemas."""
    tools = [_without_nulls(x.get("function") or x) for x in cell] if is_chat(cell) else []
    are_schemas = all(isinstance(tool, dict) and isinstance(tool.get("name"), str) for tool in tools)
    return [{"type": "function", "function": tool} for tool in tools if are_schemas]


def is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(message, dict) for message in cell)


def read_text(value: Any, what: str) -> str:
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


def _parts(given: dict[str, Any], speaker: str, role: str) -> tuple[str, dict[str, Any]]:
    """A message's text, and its other keys."""
    extra = {k: x for k, x in given.items() if x is not None and k not in ("role", "from")}
    content = extra.pop("content", extra.pop("value", ""))
    calls = extra.pop("tool_calls", extra.pop("function_call", None))
    if speaker == "function_call":
        content, calls = "", content
    extra |= {"tool_calls": _calls(calls)} if calls else {}
    if reasoning := next((extra[key] for key in REASONING if extra.get(key)), ""):
        extra["reasoning_content"] = _joined(reasoning, role)
    return _joined(content, role), extra


def _joined(content: Any, role: str) -> str:
    parts = content if is_chat(content) else [{"text": content}]
    texts = [part.get("text", part.get("value") if part.get("type") == "text" else None) for part in parts]
    if all(isinstance(text, str) for text in texts):
        return read_text("".join(map(str, texts)), "a message that")
    if role != "tool":
        raise InputError("a message that is not text")
    return read_text(json.dumps(content, ensure_ascii=False, default=str), "a message that")


def _calls(given: Any) -> list[dict[str, Any]]:
    """With the arguments as an object, and an id of the nine characters that Mistral's template needs."""
    try:
        given, calls = json.loads(given) if isinstance(given, str) else given, []
        for number, call in enumerate(map(_without_nulls, given if isinstance(given, list) else [given])):
            function = call.get("function", call)
            arguments = function.get("arguments", function.get("parameters")) or {}
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            function = {"name": function["name"].strip(), "arguments": {**arguments}}
            calls.append({"id": call.get("id", f"call{number:05}"), "type": "function", "function": function})
            if not function["name"]:
                raise ValueError
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise InputError("a tool call that is not a name and a JSON object of arguments") from None
    return calls


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object the keys of all the others in its column."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
