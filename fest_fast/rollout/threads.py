"""Runs the user's tools and environments beside the engine, so that none can hold up the run or its exit."""

import asyncio
import ctypes
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Future[Any]]


class Failed(Exception):
    """Holds what the user's code raised, which may be something that asyncio would not pass on."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def start(work: Coroutine[Any, Any, T], owner: str = "turns") -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _event_loop(owner))


class Caller:
    """Makes one rollout's calls, all in one thread: a connection such as sqlite3's is bound to its own."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job | None] | None = None
        self._is_free = False

    async def call(self, function: Callable[[], Any], seconds: float) -> Any:
        """Its result, awaited if need be. Raises `Failed`."""
        if not (self._jobs and self._is_free):  # a thread that has overrun is left behind
            self.close()
            self._jobs = SimpleQueue()
            self._thread = threading.Thread(target=_run, args=[self._jobs], daemon=True)
            self._thread.start()
        returned: Future[Any] = Future()
        returned.set_running_or_notify_cancel()
        thread, self._is_free = self._thread, False
        self._jobs.put((function, returned))
        try:
            async with asyncio.timeout(seconds):
                result = await asyncio.wrap_future(returned)
                self._is_free = True
                if inspect.isawaitable(result):  # in another loop than this, which it could block
                    result = await asyncio.wrap_future(start(_await(result), "tools"))
        except TimeoutError:
            result = Failed(TimeoutError(f"no answer in {seconds:g} s"))
        finally:
            if not returned.done():  # an endless loop would compete for the GIL as long as the run lasts
                ident, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, stop)
        if isinstance(result, Failed):
            raise result
        return result

    def close(self) -> None:
        if self._jobs:
            self._jobs.put(None)
        self._jobs = None


def _run(jobs: SimpleQueue[_Job | None]) -> None:
    for function, returned in iter(jobs.get, None):
        try:
            result = function()
        except BaseException as error:
            result = Failed(error)
        returned.set_result(result)


async def _await(result: Any) -> Any:
    try:
        return await result
    except BaseException as error:
        return Failed(error)


@cache
def _event_loop(owner: str) -> asyncio.AbstractEventLoop:
    """For the process's whole life, so that a tool's clients keep their connections."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=owner, daemon=True).start()
    return loop
