"""Settings' values: held to their declared types, and to and from TOML and the command line."""

import json
import math
import os
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from ..errors import InputError
from ..escapes import as_typed

_RANGES: dict[str, Callable[[float], bool]] = {
    "1 or more": lambda x: x >= 1,
    "0 or more": lambda x: 0 <= x < math.inf,
    "0 or more, or inf": lambda x: x >= 0,
    "above 0": lambda x: 0 < x < math.inf,
    "above 0, and at most 1": lambda x: 0 < x <= 1,
    "above 0, and at most 1e9": lambda x: 0 < x <= 1e9,
    "0 or more, and under 1": lambda x: 0 <= x < 1,
    "above 0, or inf": lambda x: x > 0,
}
_NAMES = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


def conform(value: Any, kind: Any) -> Any:
    """`value` as a `kind`, or None if it is not one. Only a whole number converts, to a float."""
    origin, parts = get_origin(kind), get_args(kind)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if origin in (Union, UnionType):
        return next((found for part in parts if (found := conform(value, part)) is not None), None)
    if origin is Literal:
        return value if isinstance(value, str) and value in parts else None
    if origin is Annotated:
        number = conform(value, parts[0])
        return number if number is not None and _RANGES[parts[1]](number) else None
    if origin is tuple:
        if parts[-1] is ...:
            value = value if isinstance(value, list | tuple) else [value]
            parts = parts[:1] * len(value)
        if not isinstance(value, list | tuple) or len(value) != len(parts):
            return None
        items = tuple(map(conform, value, parts))
        return None if None in items else items
    if origin is dict:
        return as_typed(value) if isinstance(value, dict) and _is_plain(value) else None
    if isinstance(value, {float: Real, int: Integral}.get(kind, ())) and not isinstance(value, bool):
        with suppress(OverflowError):
            return kind(value)
    return as_typed(value) if type(value) is kind else None


def kind_of(default: Any) -> Any:
    """The type of a setting that is declared by its default alone. None if a recipe cannot hold that."""
    if not isinstance(default, list | tuple):
        return type(default) if type(default) in _NAMES else None
    kinds = set(map(type, default)) or {str}
    kinds = {float} if kinds == {int, float} else kinds
    return tuple[kinds.pop(), ...] if len(kinds) == 1 and kinds <= _NAMES.keys() else None  # type: ignore[misc]


def describe(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(map(describe, parts))
    if origin is Literal:
        return " or ".join(map(as_toml, parts))
    if origin is Annotated:
        return f"{describe(parts[0])} ({parts[1]})"
    if origin is tuple:
        size = "" if parts[-1] is ... else f" of {len(parts)}"
        return f"a list{size}, each {describe(parts[0])}"
    return "a table, such as {key = 1}" if origin is dict else _NAMES[kind]


def from_words(words: list[str], kind: Any) -> Any:
    """What the words after a flag mean. A list may be `1 2 3`, `1,2,3` or `[1, 2, 3]`."""
    if kind == tuple[str, ...]:  # names, which may hold commas and spaces
        return [word for word in words if word not in ("", "[]")]
    if get_origin(kind) is tuple:
        return [_scalar(word) for word in " ".join(words).strip("[]()").replace(",", " ").split()]
    if get_origin(kind) is dict:
        try:
            return tomllib.loads(f"table = {' '.join(words)}")["table"]
        except (ValueError, RecursionError):
            return " ".join(words)
    if len(words) != 1:
        return words
    return words[0] if kind is str or str in get_args(kind) else _scalar(words[0])


def read_toml(path: Path) -> dict[str, Any]:
    """By dotted key."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        hint = "; put LaTeX in 'single quotes'" * bool(re.search("Unescaped|hex value", str(error)))
        raise InputError(f"{path} cannot be read as UTF-8 TOML: {error}{hint}") from None
    except RecursionError:
        tables = None
    if tables is None or is_too_deep(tables):
        raise InputError(f"{path} is nested too deeply for a recipe")
    values: dict[str, Any] = {}
    for name, entry in as_typed(tables).items():
        values |= (
            {f"{name}.{key}": v for key, v in entry.items()} if isinstance(entry, dict) else {name: entry}
        )
    return values


def is_too_deep(value: Any, levels: int = 16) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not levels or any(is_too_deep(each, levels - 1) for each in inner)


def as_toml(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_toml(key)} = {as_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, str | bool):
        # JSON's escapes are TOML's, but for one character.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    return str(value)


def _is_plain(value: Any) -> bool:
    """Whether recipe.toml can hold it."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(each) for key, each in value.items())
    return all(map(_is_plain, value)) if isinstance(value, list) else isinstance(value, str | int | float)


def _scalar(word: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    return {"true": True, "false": False}.get(word.lower(), word)
