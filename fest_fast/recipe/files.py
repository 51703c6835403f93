"""Reads a recipe from TOML and flags, and writes one back."""

import tomllib
from collections.abc import Container, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import InputError
from .schema import OWN, SETTINGS, Recipe
from .suggestions import suggestion
from .values import as_toml, conform, describe, from_words, is_too_deep, kind_of

SHIPPED = Path(__file__).parents[1] / "recipes"
_TYPES = Recipe().types()
_BY_HAND, COUNTED = "  # not auto", "  # counted from epochs: set that to 0 to choose them here"


class _Words(list[str]):
    """After a flag, until its type is known."""


@cache
def settings_table() -> list[tuple[str, str, str, str]]:
    """Each key, its default, the values that it takes, and its meaning."""
    defaults = Recipe().values()
    return [
        (key, as_toml(defaults[key]), describe(_TYPES[key]), x.metadata["meaning"])
        for key, x in SETTINGS.items()
    ]


def recipe_text(recipe: Recipe, by_hand: Container[str] = ()) -> str:
    """The keys that were set `by_hand`, and not to suit the machine, are marked."""
    lines, current = [], ""
    for key, value in recipe.values().items():
        section, _, name = key.rpartition(".")
        if section != current:
            lines.append(f"\n[{(current := section)}]")
        mark = COUNTED if key == "steps" and recipe.epochs else _BY_HAND * (key in by_hand)
        lines.append(f"{name} = {as_toml(value)}{mark}")
    return "\n".join(lines) + "\n"


def set_by_hand(text: str) -> set[str]:
    """Of a `recipe_text`."""
    lines = (line for line in text.split("\n") if line.startswith("[") or line.endswith(_BY_HAND))
    return {f"{name}.{key}" for name, section in tomllib.loads("\n".join(lines)).items() for key in section}


def read_flags(flags: Sequence[str]) -> dict[str, Any]:
    words: dict[str, list[str]] = {}
    key = None
    for word in flags:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            words[key := name.replace("-", "_")] = [value] if equals else []
        elif key is None:
            name = word.partition("=")[0]  # verl takes key=value
            hint = suggestion(name, _TYPES) * (name != word and name not in _TYPES)
            raise InputError(f"{word!r} belongs to no setting: write --section.key VALUE{hint}")
        else:
            words[key].append(word)
    return read_words(words)


def read_words(words: dict[str, list[str]]) -> dict[str, Any]:
    """From those that follow each key's flag."""
    return checked({key: _Words(each) for key, each in words.items()}, "the command line")


def checked(values: dict[str, Any], source: str, own: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`own` has the defaults of the method's own settings. Until those are known, they are let through."""
    types, conformed = _TYPES | {key: kind_of(default) for key, default in (own or {}).items()}, dict(values)
    for key, value in values.items():
        if isinstance(value, _Words) and key in types:
            if not value:
                raise InputError(f"--{key} needs a value: {describe(types[key])}")
            value = from_words(value, types[key])
        if is_too_deep(value):
            raise InputError(f"{source}: {key} is nested too deeply")
        if own is None and key.startswith(OWN):
            continue
        if key not in types:
            raise InputError(f"{source}: there is no setting {key}{suggestion(key, types)}")
        conformed[key] = conform(value, types[key])
        if conformed[key] is None:
            raise InputError(f"{source}: {key} must be {describe(types[key])}, not {as_toml(value)}")
    return conformed
