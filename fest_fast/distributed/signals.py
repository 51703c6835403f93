"""Turns a signal into an orderly stop that every rank agrees on."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from ..errors import Diverged, InputError, RunError, Stopped
from .ranks import Ranks

T = TypeVar("T")
_ECHO = 1.0  # seconds within which a second SIGINT is the first one, passed on by a launcher


class _Abandoned(BaseException):
    """Not an Exception, which the engine or the verifier might catch."""


class Stop:
    def __init__(self, ranks: Ranks, in_step: bool = False) -> None:
        """Ranks that are `in_step` wait for each other even while they sample, so none may drop its work."""
        self._in_step = in_step
        self.ranks, self._signal, self._since, self._may_abandon = ranks, 0, 0.0, False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            # Not if `nohup` ignores it, or the calling program has a use of its own for it.
            unclaimed = [x for x in (signal.SIGHUP, signal.SIGUSR1) if signal.getsignal(x) == signal.SIG_DFL]
            taken = (signal.SIGINT, signal.SIGTERM, *unclaimed)
            self._before = {each: signal.signal(each, self._note) for each in taken}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def request(self, number: int) -> None:
        """As if that signal had come."""
        self._signal = self._signal or number

    def check(self) -> None:
        """Raises on every rank if any has been asked to stop."""
        if number := max(self.ranks.gather(self._signal)):
            self.ranks.leave_together(Stopped(number))

    def unless_asked(self, work: Callable[[], T]) -> T:
        """For work that changes nothing, and so is dropped at once on a signal. Every rank must call it."""
        if self._in_step:
            self.check()
        with self.ranks.failing_together(), suppress(_Abandoned):
            try:
                self._may_abandon = not self._in_step
                if self._in_step or not self._signal:
                    result = work()
            except (InputError, RunError) as error:
                if self._in_step and not isinstance(error, Diverged):
                    self.ranks.leave_alone(error)
                raise
            finally:
                self._may_abandon = False
        self.check()  # even if the work ended: the signal may have killed the workers that graded it
        return result

    def _note(self, number: int, _: object) -> None:
        if not self._signal:
            self._signal, self._since = number, time.monotonic()
            if self.ranks.first and number == signal.SIGINT:
                with suppress(OSError):  # Ctrl-C also kills a `tee`
                    os.write(2, b"\nstopping; Ctrl-C again quits without saving\n")  # print is not re-entrant
        elif number == signal.SIGINT and time.monotonic() > self._since + _ECHO:
            raise KeyboardInterrupt
        if self._may_abandon:
            self._may_abandon = False
            raise _Abandoned
