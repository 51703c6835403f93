"""Tells whether a reward, a tool or an environment has changed, and so whether scores can be compared."""

import hashlib
import inspect
import json
import sys
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from operator import attrgetter
from typing import Any

from .own_code import Named, is_findable, module_files


def code_digest(name: str) -> str:
    """Of its whole module; or where no name finds it, of its own lines and the arguments that made it."""
    source, code = b"", name.value if isinstance(name, Named) else None
    with suppress(OSError, TypeError, LookupError, AttributeError, ValueError, RecursionError):
        if not is_findable(name) or (code is not None and code is not _found(name)):
            contents = _contents(_found(name) if code is None else code)
            source = json.dumps(
                contents, default=partial(_within, set()), check_circular=False, skipkeys=True
            ).encode()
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
    """Without what an object notes as it runs, such as a cache or a temporary folder."""
    if isinstance(code, partial):
        return [_contents(code.func), code.args, code.keywords]
    if inspect.isfunction(code):
        defaults = code.__defaults__, code.__kwdefaults__
        return [_lines(code.__code__), defaults, inspect.getclosurevars(code).nonlocals]
    if inspect.ismethod(code):
        return [code.__name__, _contents(code.__self__)]
    if inspect.isclass(code):  # a notebook's has no source, but its methods have
        members = [(name, getattr(x, "fget", x)) for name, x in inspect.getmembers(code)]
        constants = [x for name, x in members if name.isupper() and isinstance(x, Hashable)]
        return [_lines(code), constants, [_lines(x) for _, x in members]]
    given = inspect.signature(type(code).__init__).parameters
    slots = (x for x, _ in inspect.getmembers(type(code), inspect.ismemberdescriptor) if x[:2] != "__")
    held = {name: getattr(code, name, None) for name in slots} | getattr(code, "__dict__", {})
    takes_any = any(each.kind is each.VAR_KEYWORD for each in given.values())
    kept = (x for k, x in held.items() if takes_any or k.lstrip("_") in given or isinstance(x, int | float))
    return [_contents(type(code)), *kept, *(code if isinstance(code, tuple) else ())]


def _within(seen: set[int], value: Any) -> Any:
    """Other objects than these count by their type alone: a client's state differs in each process."""
    if inspect.isclass(value) or id(value) in seen:
        return _lines(value) or type(value).__name__
    if isinstance(value, partial) or is_dataclass(value):
        seen.add(id(value))
        return _contents(value)
    if hasattr(type(value), "state_dict"):  # a torch module
        return value.state_dict()
    if hasattr(type(value), "__array__"):
        values = value.detach().cpu().float() if hasattr(value, "detach") else value
        array = values.__array__()
        return array.tolist() if array.dtype == object else hashlib.sha256(array.tobytes()).hexdigest()
    return str(value) if isinstance(value, Enum) else _lines(value) or type(value).__name__


def _lines(code: Any) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(code)
    return ""
