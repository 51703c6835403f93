"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from ..errors import RunError, explaining


@contextmanager
def writing(path: Path, over_a_folder: bool = False) -> Iterator[Path]:
    """Yields a path to make. It takes `path`'s name once it is on the disk."""
    partial = partial_of(path)
    try:
        with explaining_failure(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            remove(partial)
            yield partial
            publish(path, over_a_folder)
    finally:
        remove(partial)


def write_text(path: Path, text: str) -> None:
    with writing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def append(path: Path, content: bytes) -> None:
    """It is on the disk when this returns. A kill may leave a part of it."""
    with explaining_failure(path), path.open("ab") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def publish(path: Path, over_a_folder: bool = False) -> None:
    partial = partial_of(path)
    for made in (partial, *partial.rglob("*")):
        if made.suffix == ".safetensors":  # that library leaves them readable by their owner alone
            made.chmod(made.parent.stat().st_mode & 0o666)
        sync(made)
    if over_a_folder:  # that takes two moves, and `tidy` finishes them after a kill
        partial = partial.rename(partial.with_suffix(".whole"))
        discard(path)
    partial.replace(path)
    sync(path.parent)


def tidy(folder: Path) -> None:
    """Of what a kill left in it."""
    for whole in folder.glob(".*.whole"):
        discard(path := folder / whole.stem[1:])
        whole.rename(path)
    for path in [*folder.glob(".*.partial"), *folder.glob(".*discarded")]:
        with suppress(OSError):
            remove(path)


def explaining_failure(path: Path) -> AbstractContextManager[None]:
    failure = f"{path} could not be written, and all before it is intact"
    return explaining(failure, OSError, SafetensorError, kind=RunError)


def discard(path: Path) -> None:
    """Renames it first, so that half a folder is never taken for a whole one."""
    if path.exists():
        remove(doomed := path.with_name(f".{path.name}.discarded"))
        path.rename(doomed)
        with suppress(OSError):  # NFS keeps the files that an export still has open
            remove(doomed)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
