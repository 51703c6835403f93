"""Asks the native side first, and the workers about the rest."""

import importlib
import math
import os
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, groupby
from types import ModuleType
from typing import Any, Self

from ..errors import InputError, RunError
from ..notation import is_beyond_latex, read_whole
from ..records import Verdict
from ._conventions import OPTIONAL, Attempt
from ._pool import Outcome, Pool, StartError

BUILT_IN = ("math", "math-strict", "math-verify")
Pair = tuple[str, str]  # response, answer
_MATH_GIB = 2.0
_NATIVE_VERDICTS = {correct: Verdict(correct, "native", float(correct)) for correct in (False, True)}


def _load_native() -> ModuleType:
    """Imported only for the built-in rewards, so that a user's own function needs no compiler."""
    try:
        return importlib.import_module("._native", __package__)
    except ImportError as error:
        raise RunError(
            f"the C++ verifier is not built ({error}): in the source tree, run `pip install -e .` "
            "or `python setup.py build_ext --inplace`"
        ) from None


def _respelt(box: str, answer: str) -> tuple[str, str]:
    inside = box.removeprefix("\\boxed{").removesuffix("}")
    return box and f"\\boxed{{{read_whole(inside.strip())}}}", read_whole(answer)


def _pickled(function: Callable[..., Any]) -> bytes:
    """By value, if it comes from a script or a notebook."""
    import cloudpickle

    try:
        return cloudpickle.dumps(function)
    except Exception as error:
        raise InputError(f"the reward function cannot be sent to a worker process: {error}") from None


def usual_workers() -> int:
    return min(len(os.sched_getaffinity(0)), 32)


def usual_memory_gib(function: object) -> float:
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return float(_MATH_GIB) if function in BUILT_IN else round(machine / 2, 1)


class Verifier:
    """Usable from any thread, and after CUDA has started.

    `function` is "math" (math-verify's verdicts), "math-strict" (only the last complete box counts, and
    rationals compare exactly), or "package.module:name" for a function as in docs/own-task.md, where a reward
    of `right_at` or more is correct. It may also be such a function itself, which is pickled. A job that
    raises, or runs past `timeout` seconds, has reward 0. `workers` bounds both the native threads and the
    processes, `concurrency` the calls of an async function, and `memory_gib` each process.
    """

    def __init__(
        self,
        function: str | Callable[..., Any] = "math",
        *,
        timeout: float = 10.0,
        workers: int | None = None,
        right_at: float = 1.0,
        concurrency: int = 64,
        memory_gib: float | None = None,
    ) -> None:
        if not callable(function) and function not in BUILT_IN and not re.fullmatch(r"[\w.]+:\w+", function):
            raise InputError(
                f"a reward function is {', '.join(BUILT_IN)} or package.module:name, not {function!r}"
            )
        workers = usual_workers() if workers is None else workers
        memory_gib = usual_memory_gib(function) if memory_gib is None else memory_gib
        if not (0 < timeout < math.inf and workers > 0):
            raise InputError(f"timeout and workers must be finite and above 0, not {timeout} and {workers}")
        if not (concurrency > 0 and memory_gib > 0):
            raise InputError(
                f"concurrency and memory_gib must be above 0, not {concurrency} and {memory_gib}"
            )
        if not math.isfinite(right_at):
            raise InputError(f"right_at must be finite, not {right_at}")
        if function in BUILT_IN and not 0 < right_at <= 1:
            raise InputError(f'"{function}" gives 0 or 1, so right_at cannot be {right_at:g}')
        self._right_at = right_at
        self._native = _load_native() if function in BUILT_IN else None
        self._strict, self._threads = function == "math-strict", workers
        self._pool = Pool(
            _pickled(function) if callable(function) else function, workers, timeout, concurrency, memory_gib
        )
        if self._native is None:  # math-verify's workers start only when a job needs one
            try:
                self._pool.start()
            except StartError as error:
                raise InputError(f"the reward function {function!r} cannot be loaded: {error}") from None

    def check(
        self,
        responses: Sequence[str],
        answers: Sequence[str],
        rows: Sequence[Mapping[str, Any]] | None = None,
    ) -> list[Verdict]:
        """One verdict for each response, in order. `rows` are for a function that names `row`."""
        for name, texts in (("responses", responses), ("answers", answers)):
            if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
                raise TypeError(f"{name} must be a list of str")
        if len(responses) != len(answers):
            raise ValueError(f"got {len(responses)} responses but {len(answers)} answers")
        if rows is not None and len(rows) != len(responses):
            raise ValueError(f"got {len(responses)} responses but {len(rows)} rows")
        if self._native is None:
            pickled = [b""] * len(responses) if rows is None else [pickle.dumps(dict(row)) for row in rows]
            return self._call_function(
                [Attempt(*each) for each in zip(responses, answers, pickled, strict=True)]
            )
        jobs = list(zip(responses, answers, strict=True))
        verdicts = self._grade_math(list(dict.fromkeys(jobs)), self._native)
        return [verdicts[job] for job in jobs]

    def close(self) -> None:
        self._pool.close()

    def _interrupt(self) -> None:
        """Has a `check` that another thread is in raise at once."""
        self._pool.interrupt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call_function(self, attempts: list[Attempt]) -> list[Verdict]:
        """It is sent only what it wants, and once for responses that are equal in that."""
        needs = self._pool.needs
        unwanted = {name: Attempt._field_defaults[name] for name in OPTIONAL if name not in needs.wants}
        attempts = [attempt._replace(**unwanted) for attempt in attempts]
        if needs.batched:
            groups = [tuple(group) for _, group in groupby(attempts, lambda x: (x.prompt, x.answer, x.row))]
            return [self._verdict(outcome, "function") for outcome in chain(*self._pool.run(groups))]
        verdicts = self._ask_workers(attempts, "function")
        return [verdicts[attempt] for attempt in attempts]

    def _grade_math(self, jobs: list[Pair], native: ModuleType) -> dict[Pair, Verdict]:
        verdicts, unsure = {}, {}
        read = [_respelt(native.last_box(text), gold) for text, gold in jobs] if self._strict else jobs
        results = native.judge(read, self._strict, self._threads)
        for job, sent, result in zip(jobs, read, results, strict=True):
            if self._strict and is_beyond_latex(sent[1]):
                box, gold = (text.replace(" ", "") for text in sent)
                verdicts[job] = _NATIVE_VERDICTS[box == f"\\boxed{{{gold}}}"]
            elif isinstance(result, bool):
                verdicts[job] = _NATIVE_VERDICTS[result]
            else:
                unsure[job] = Attempt(*sent)
        if not unsure:  # and so no waiting for another thread's turn with the workers
            return verdicts
        try:
            asked = self._ask_workers(list(unsure.values()), "math-verify")
        except StartError as error:
            raise RunError(f"math-verify cannot be loaded: {error}") from None
        return verdicts | {job: asked[sent] for job, sent in unsure.items()}

    def _ask_workers(self, attempts: list[Attempt], grader: str) -> dict[Attempt, Verdict]:
        distinct = dict.fromkeys(attempts)
        outcomes = chain(*self._pool.run([(attempt,) for attempt in distinct]))
        return {attempt: self._verdict(x, grader) for attempt, x in zip(distinct, outcomes, strict=True)}

    def _verdict(self, outcome: Outcome, grader: str) -> Verdict:
        correct = outcome.reward >= self._right_at and not outcome.failure
        return Verdict(
            correct, outcome.failure or grader, outcome.reward, outcome.reason, outcome.parts or {}
        )
