"""The errors that the command reports as one message, without a traceback."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .terminal import printable, silence


class InputError(ValueError):
    """Something that the user gave cannot be used. Exit status 2."""


class RunError(RuntimeError):
    """A run cannot go on. Exit status 1."""


class Diverged(RunError):
    """The weights are not worth a checkpoint, which would push out one from before."""


class Stopped(Exception):
    """A signal asked for a stop, and every rank has agreed. The exit status is the shell's for it."""

    def __init__(self, number: int) -> None:
        self.name, self.status, self.progress = signal.Signals(number).name, 128 + number, ""

    def __str__(self) -> str:
        return f"interrupted by {self.name}: {self.progress}, and the same command resumes"


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def explaining(
    failure: str, *causes: type[Exception], remedy: str = "", kind: type[Exception] = InputError
) -> Iterator[None]:
    """Turns any of a library's errors, or only its `causes`, into one message of ours."""
    caught = causes or (Exception,)
    try:
        yield
    except caught as error:
        cause = str(error) if isinstance(error, InputError | RunError) else first_line(error)
        if isinstance(error, OSError) and error.strerror and str(error.filename or "") in failure:
            cause = error.strerror
        raise kind(f"{failure} ({cause}): {remedy}" if remedy else f"{failure}: {cause}") from None


def reporting(command: Callable[[], int], is_quiet: Callable[[], bool] = lambda: False) -> int:
    """The command's exit status."""
    try:
        return command()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        silence(sys.stdout)
        return 141
    except (InputError, RunError, OSError) as error:
        message, status = str(error), 2 if isinstance(error, InputError) else 1
    except Stopped as stopped:
        message, status = str(stopped), stopped.status
    except KeyboardInterrupt:
        message, status = "interrupted", 130
    try:
        if not is_quiet():
            print(f"fest-fast: {printable(message)}", file=sys.stderr, flush=True)
    except OSError:  # a closed pipe or terminal, or a full disk
        silence(sys.stderr)
    return status
