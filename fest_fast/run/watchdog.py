"""Keeps each rank's phase and stack in the run's folder, and ends a run in which no rank moves."""

import faulthandler
import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import psutil

from ..distributed.ranks import Ranks
from ..progress import progress
from ..terminal import printable
from .atomic import discard, explaining_failure

_BUSY_DISK = 2**20  # bytes a second: loading and saving make no beats
_FIRST_LINE = 80  # bytes, so that it can be rewritten alone
_ASK_FOR_STACK = signal.SIGRTMIN + 1


@contextmanager
def watching(folder: Path, ranks: Ranks, minutes: float) -> Iterator[None]:
    """The stacks stay if the run is killed, or if this rank fails alone."""
    progress.step, progress.phase = 0, "start-up"
    path, tick, ended = folder / f"rank-{ranks.rank}.txt", min(minutes * 3, 5), threading.Event()
    with explaining_failure(folder):
        ranks.on_first(partial(_make_anew, folder))
        file = path.open("wb", buffering=0)
    message = printable(
        f"fest-fast: no rank has moved for {minutes:g} minutes (log.hang_minutes), so the run is killed. "
        f"Each rank's phase and stack are in {folder}, and the same command resumes"
    )
    ticks = math.ceil(min(60 * minutes / tick, 2**62))
    given = (os.getpid(), _ASK_FOR_STACK, folder, tick, ticks, message if ranks.first else "")
    faulthandler.register(_ASK_FOR_STACK, file)  # which works even where a hung call holds the GIL
    script = Path(__file__).with_name("watchdog_process.py")
    watcher = subprocess.Popen(
        [sys.executable, "-I", "-S", script, *map(str, given)], stdin=subprocess.PIPE, start_new_session=True
    )
    thread = threading.Thread(target=_keep_current, args=(file, ranks.rank, tick, ended), name="watchdog")
    write_phase = partial(_write_phase, file, ranks.rank)
    progress.listeners.append(write_phase)  # the thread may never get its turn
    thread.start()
    failed_alone = False
    try:
        yield
    except Exception:
        failed_alone = ranks.count > 1 and not ranks.leaving_together
        raise
    finally:
        progress.listeners.remove(write_phase)
        ended.set()
        thread.join()
        watcher.communicate()
        faulthandler.unregister(_ASK_FOR_STACK)
        file.close()
        if not failed_alone:
            with suppress(OSError):
                path.unlink()
                folder.rmdir()


def _make_anew(folder: Path) -> None:
    if any(folder.glob("*")):  # a job that is requeued should not wipe the evidence
        discard(earlier := folder.with_suffix(".earlier"))
        folder.rename(earlier)
    folder.mkdir(exist_ok=True)


def _write_phase(file: BinaryIO, rank: int) -> None:
    line = f"rank {rank}, step {progress.step}, phase {progress.phase}, progress {progress.beats}"
    with suppress(OSError):  # a full disk is reported by whatever needs it
        os.pwrite(file.fileno(), f"{line:{_FIRST_LINE - 1}}\n".encode(), 0)


def _keep_current(file: BinaryIO, rank: int, tick: float, ended: threading.Event) -> None:
    """Always, and not only at a hang: a rank that is stopped or killed cannot be asked."""
    moved = 0
    while True:
        with suppress(Exception):  # not every kernel counts
            counters = psutil.Process().io_counters()
            before, moved = moved, counters.read_chars + counters.write_chars + counters.read_bytes
            if moved - before > _BUSY_DISK * tick:
                progress.beat()
        _write_phase(file, rank)
        with suppress(OSError):
            file.seek(_FIRST_LINE)
            faulthandler.dump_traceback(file)
            file.truncate()
        if ended.wait(tick):
            return
