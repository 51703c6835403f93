"""Finds the code that "package.module:name" or "file.py:name" stands for."""

import os
import pkgutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Self

from .errors import InputError, first_line

PLUS = " + "  # between rewards that are summed


class Named(str):
    """A setting's value that is an object in this process: rows, a reward function or a method."""

    value: Any

    def __new__(cls, name: str, value: Any = None) -> Self:
        named = super().__new__(cls, name)
        named.value = value
        return named


def each_name(value: str | tuple[str, ...]) -> tuple[str, ...]:
    """Of a list, or of rewards that are summed."""
    if isinstance(value, Named):
        return value.value if isinstance(value.value, tuple) else (value,)
    return tuple(value.split(PLUS)) if isinstance(value, str) else value


def has_object(value: str | tuple[str, ...]) -> bool:
    return any(isinstance(each, Named) for each in (value if isinstance(value, tuple) else [value]))


def file_of(name: str) -> str:
    """Empty unless the name is "file.py:name"."""
    file = name.rpartition(":")[0]
    return os.path.abspath(os.path.expanduser(file)) if file.endswith(".py") else ""


def locate_code(names: str) -> str:
    """As a run records them: meaning the same from any folder."""
    each = (f"{file_of(x)}:{x.rpartition(':')[2]}" if file_of(x) else x for x in names.split(PLUS))
    return names if isinstance(names, Named) else PLUS.join(each)


def portable(names: str) -> str:
    """As rewards are compared and shown: a file may move, and its folders are nobody else's business."""
    return PLUS.join(os.path.basename(name) if file_of(name) else name for name in names.split(PLUS))


def imported(name: str, what: str) -> Any:
    """The object itself, or else from Python's path or the current folder. All else here runs no code."""
    if isinstance(name, Named):
        return name.value
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        way = ". Pass it from the program that has it" * (not is_findable(name))
        way += '. Only a reward is named by its file: write "package.module:name"' * bool(file_of(name))
        raise InputError(f"{what} {name!r} cannot be loaded: {cause}{way}") from None


def module_files(name: str) -> list[Path]:
    """Of the module and the packages above it, from Python's path or the current folder."""
    files, places = [], [*sys.path, os.getcwd()]
    for part in name.partition(":")[0].split(".") if ":" in name else ():
        if not (spec := PathFinder.find_spec(part, places)):
            break
        files += [Path(spec.origin)] if spec.origin else []
        places = list(spec.submodule_search_locations or ())
    return [*files, Path(file)] if (file := file_of(name)) else files  # "a.py" may be a module's name too


def is_findable(name: str) -> bool:
    """Whether another process could import it."""
    return not (name.startswith("__main__:") or "<" in name)
