"""Keeps two commands out of one folder. The lock dies with its process, so none is ever stale."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError, explaining


@contextmanager
def locked(folder: Path, holder: str) -> Iterator[None]:
    with explaining(f"out: {folder} cannot be written to", OSError):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder} is in use by another {holder}") from None
        except OSError as error:  # some cluster file systems have no locks
            print(f"warning: {folder} cannot be locked ({error.strerror}): start no second {holder} in it")
        yield
