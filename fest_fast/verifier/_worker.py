"""A worker's main program: pickles in, for its function and then each job, and a JSON line out for each."""

import inspect
import json
import os
import pickle
import pkgutil
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from ..own_code import file_of
from ._conventions import Convention, Job, Score, convention_of
from ._keeper import fork_worker
from ._pool import FAILED, LOADED, Needs, Outcome
from .advice import describe_error

Reply = Callable[[int | str, Any], None]
_LOADERS = (
    str(Path(__file__).parent),
    "<frozen",
    pkgutil.__file__,
    str(Path(pkgutil.__file__).with_name("importlib")),
)


def _load(function: str | bytes) -> Callable[..., Any]:
    if isinstance(function, bytes):
        return pickle.loads(function)
    if file := file_of(function):
        sys.path.append(os.path.dirname(file))  # for the modules beside it
        spec: Any = spec_from_file_location("_reward", file)  # its own name may be taken, as math.py's is
        spec.loader.exec_module(sys.modules.setdefault(spec.name, module_from_spec(spec)))
        function = f"{spec.name}:{function.rpartition(':')[2]}"
    if ":" in function:
        if not callable(found := pkgutil.resolve_name(function)):
            raise TypeError(f"it is a {type(found).__name__}, not a function")
        return found
    if function != "math-verify":
        from ._sympy import grade_claim

        return grade_claim
    from ._math import grade

    grade(r"\boxed{\frac{1}{2}}", "0.5")  # builds its parsers outside any job's time
    return grade


def _limit_memory(gib: float) -> None:
    """A job scheduler's lower limit cannot be raised."""
    inherited = set(resource.getrlimit(resource.RLIMIT_DATA)) - {resource.RLIM_INFINITY}
    limit = int(min({gib * 2**30, 2**62} | inherited))
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def _reason(error: BaseException) -> str:
    return describe_error(
        error, _LOADERS, "MemoryError, perhaps for reward.memory_gib" * isinstance(error, MemoryError)
    )


class _Server:
    def __init__(self, convention: Convention, timeout: float, reply: Reply) -> None:
        self._convention, self._timeout, self._reply = convention, timeout, reply
        self._process = os.getpid()

    def one_by_one(self, jobs: Iterator[tuple[int, Job]]) -> None:
        for number, job in jobs:
            try:
                result, scores = self._convention.start(job)
                if inspect.iscoroutine(result):  # a plain function wraps an async one
                    result = self._loop.run_until_complete(result)
                self._succeed(number, scores(result))
            except BaseException as error:
                self._fail(number, job, error)

    def side_by_side(self, jobs: Iterator[tuple[int, Job]]) -> None:
        import asyncio

        def receive(loop: Any) -> None:
            for number, job in jobs:
                asyncio.run_coroutine_threadsafe(self._await(number, job), loop)

        threading.Thread(target=receive, args=[self._loop], daemon=True).start()
        self._loop.run_forever()

    @cached_property
    def _loop(self) -> Any:
        """One for the worker's whole life, so that the function's clients keep their connections."""
        import asyncio  # a quarter of a worker's start-up, and few functions need it

        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        return loop

    async def _await(self, number: int, job: Job) -> None:
        import asyncio

        allowed = self._timeout * len(job)
        try:
            async with asyncio.timeout(allowed) as limit:
                result, scores = self._convention.start(job)
                self._succeed(number, scores(await result))
        except BaseException as error:
            if limit.expired():
                self._reply(number, [Outcome.timed_out(allowed)] * len(job))
            else:
                self._fail(number, job, error)

    def _succeed(self, number: int, scores: list[Score]) -> None:
        if os.getpid() != self._process:  # the function forked, and returned twice
            os._exit(0)
        self._reply(number, [Outcome(*score) for score in scores])

    def _fail(self, number: int, job: Job, error: BaseException) -> None:
        if os.getpid() != self._process:
            raise error
        self._reply(number, [Outcome(failure="error", reason=_reason(error))] * len(job))


def main() -> None:
    # Private copies of the pipes, so that a function which prints or reads cannot garble them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    for standard in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)

    def reply(subject: int | str, content: Any) -> None:
        replies.write(json.dumps([subject, content]) + "\n")

    def jobs() -> Iterator[tuple[int, Job]]:
        with suppress(EOFError):
            while True:
                yield pickle.load(requests)

    fork_worker(requests.fileno(), lambda death: reply(FAILED, death))
    function, timeout, memory_gib = pickle.load(requests)
    try:
        convention = convention_of(_load(function))
        if sandbox := sys.modules.get("fest_fast.sandbox"):  # or the run would begin, with every reward 0
            sandbox.require_sandbox()
    except BaseException as error:
        reply(FAILED, _reason(error))
        return
    _limit_memory(memory_gib)
    reply(LOADED, Needs(convention.wants, convention.batched, convention.is_async))
    server = _Server(convention, timeout, reply)
    (server.side_by_side if convention.is_async else server.one_by_one)(jobs())


if __name__ == "__main__":
    main()
