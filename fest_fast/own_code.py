"""Finds the code that "package.module:name" stands for, without running any."""

import hashlib
import inspect
import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path


def module_files(name: str) -> list[Path]:
    """Of the module and the packages above it, from Python's path or the current folder."""
    files, places = [], [*sys.path, os.getcwd()]
    for part in name.partition(":")[0].split(".") if ":" in name else ():
        if not (spec := PathFinder.find_spec(part, places)):
            break
        files += [Path(spec.origin)] if spec.origin else []
        places = list(spec.submodule_search_locations or ())
    return files


def code_digest(function: object) -> str:
    """Of a named function's whole module, or of a function's own lines. Empty if there is no source."""
    source = b""
    with suppress(OSError, TypeError, IndexError):
        if isinstance(function, str):
            source = module_files(function)[-1].read_bytes()
        else:
            source = inspect.getsource(function).encode()  # type: ignore[arg-type]
    return hashlib.sha256(source).hexdigest()[:16] if source else ""
