"""Finds the code that "package.module:name" or "file.py:name" stands for."""

import hashlib
import inspect
import json
import os
import pkgutil
import sys
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from importlib.machinery import PathFinder
from operator import attrgetter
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


def code_digest(name: str) -> str:
    """Of its whole module; or where no name finds it, of its own lines and the arguments that made it."""
    source, code = b"", name.value if isinstance(name, Named) else None
    with suppress(OSError, TypeError, LookupError, AttributeError, ValueError):
        if not is_findable(name) or (code is not None and code is not _found(name)):
            contents = _contents(code or _found(name))
            source = json.dumps(contents, default=_within, skipkeys=True).encode()
        else:
            source = module_files(name)[-1].read_bytes()
    return hashlib.sha256(source).hexdigest()[:16] if source else ""


def _found(name: str) -> Any:
    """Among the modules that are loaded."""
    module, _, inner = name.partition(":")
    with suppress(KeyError, AttributeError):
        return attrgetter(inner)(sys.modules[module])
    return None


def _contents(code: Any) -> list[Any]:
    """Without what an object notes as it runs, such as a count or a temporary folder."""
    if isinstance(code, partial):
        return [_contents(code.func), code.args, code.keywords]
    if inspect.isfunction(code):
        return [_lines(code.__code__), code.__defaults__, inspect.getclosurevars(code).nonlocals]
    if inspect.ismethod(code):
        return _contents(code.__self__)
    if not inspect.isclass(code):
        made_with = inspect.signature(type(code).__init__).parameters
        return [_contents(type(code)), [getattr(code, name, None) for name in made_with]]
    # A notebook's class has no source, but its methods have.
    members = {name: getattr(x, "fget", x) for name, x in inspect.getmembers(code)}
    return [_lines(code), [x if name.isupper() else _lines(x) for name, x in members.items()]]


def _within(value: Any) -> Any:
    """Most objects count by their type alone: a client's or a model's state differs in each process."""
    if isinstance(value, partial) or (is_dataclass(value) and not inspect.isclass(value)):
        return _contents(value)
    return _lines(value) or type(value).__name__


def _lines(code: Any) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(code)
    return ""
