"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from ..errors import RunError


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yields a path to make. It takes `path`'s name once it is on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove(partial)
    try:
        yield partial
        for made in (partial, *partial.rglob("*")):
            _sync(made)
        partial.replace(path)
        _sync(path.parent)
    except (OSError, SafetensorError) as error:
        raise RunError(f"{path} could not be written, and all before it is intact: {error}") from None
    finally:
        _remove(partial)


def discard(path: Path) -> None:
    """Renames it first, so that half a folder is never taken for a whole one."""
    doomed = path.with_name(".discarded")
    _remove(doomed)
    _remove(path.rename(doomed))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
