"""Asks the native side first, and the workers about the rest."""

import math
import os
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, groupby
from typing import Any, Self

from ..errors import InputError, RunError, explaining
from ..records import Prompt, Response, Verdict
from ._built_in import BUILT_IN, BuiltIn
from ._conventions import Attempt
from ._pool import Outcome, Pool, StartError

_MATH_GIB = 2.0


def _pickled(function: Callable[..., Any]) -> bytes:
    """By value, if it comes from a script or a notebook."""
    import cloudpickle

    with explaining("the reward function cannot be sent to a worker process"):
        return cloudpickle.dumps(function)


def usual_workers() -> int:
    return min(len(os.sched_getaffinity(0)), 32)


def usual_memory_gib(function: object) -> float:
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return _MATH_GIB if function in BUILT_IN else round(machine / 2, 1)


class Verifier:
    """Usable from any thread, and after CUDA has started.

    `function` is "math" (grades the answer that a response commits to), "math-strict" (the same, and asks for
    a box), "math-verify" (that library's verdicts), or "package.module:name" or "file.py:name" for a function
    as in docs/own-task.md, where a reward of `right_at` or more is correct. It may also be such a function
    itself, which is pickled. A job that raises, or runs past `timeout` seconds, has reward 0. `workers`
    bounds both the native threads and the processes, `concurrency` the calls of an async function, and
    `memory_gib` each process.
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
        if not (callable(function) or function in BUILT_IN or re.fullmatch(r"([\w.]+|.+\.py):\w+", function)):
            raise InputError(
                f"a reward function is {', '.join(BUILT_IN)}, file.py:name or package.module:name,"
                f" not {function!r}"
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
        self._built_in = BuiltIn(str(function), workers) if function in BUILT_IN else None
        self._pool = Pool(
            _pickled(function) if callable(function) else function, workers, timeout, concurrency, memory_gib
        )
        if self._built_in is None:  # a built-in reward's workers start only when a job needs one
            with explaining(f"the reward function {function!r} cannot be loaded", StartError):
                self._pool.start()

    def check(
        self,
        responses: Sequence[str],
        answers: Sequence[str],
        rows: Sequence[Mapping[str, Any]] | None = None,
        *,
        problems: Sequence[str] | None = None,
        cut_offs: Sequence[bool] | None = None,
    ) -> list[Verdict]:
        """One verdict for each response, in order. `rows` are for a function that names `row`.

        `problems` let "math" tell an answer from an echo, and `cut_offs` from an unfinished sentence.
        """
        for name, texts in (("responses", responses), ("answers", answers)):
            if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
                raise TypeError(f"{name} must be a list of str")
        count = len(responses)
        others = {"answers": answers, "rows": rows, "problems": problems, "cut_offs": cut_offs}
        for name, each in others.items():
            if each is not None and len(each) != count:
                raise ValueError(f"got {count} responses but {len(each)} {name}")
        problems = [""] * count if problems is None else problems
        cut_offs = [False] * count if cut_offs is None else cut_offs
        pickled = [b""] * count if rows is None or self._built_in else [pickle.dumps(dict(x)) for x in rows]
        golds = (Prompt([], a, row=r, question=q) for a, r, q in zip(answers, pickled, problems, strict=True))
        prompts = [""] * count if self._built_in else problems  # which would look for a template's <think>
        return self._grade(list(map(Response, responses, golds, prompts, [()] * count, map(bool, cut_offs))))

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _grade(self, responses: Sequence[Response]) -> list[Verdict]:
        if built_in := self._built_in:
            results = built_in.grade(responses)
            unsure = [result for result in results if isinstance(result, Attempt)]
            with explaining(f"{built_in.fallback} cannot be loaded", StartError, kind=RunError):
                # With none, there is no waiting for another thread's turn with the workers.
                asked = self._ask_workers(unsure, built_in.fallback) if unsure else {}
            return [asked[result] if isinstance(result, Attempt) else result for result in results]
        attempts = [Attempt.of(response, self._pool.needs.wants) for response in responses]
        if self._pool.needs.batched:
            groups = [tuple(group) for _, group in groupby(attempts, lambda x: (x.prompt, x.answer, x.row))]
            return [self._verdict(outcome, "function") for outcome in chain(*self._pool.run(groups))]
        verdicts = self._ask_workers(attempts, "function")
        return [verdicts[attempt] for attempt in attempts]

    def _ask_workers(self, attempts: list[Attempt], grader: str) -> dict[Attempt, Verdict]:
        """Once for those that are equal."""
        distinct = dict.fromkeys(attempts)
        outcomes = chain(*self._pool.run([(attempt,) for attempt in distinct]))
        return {attempt: self._verdict(x, grader) for attempt, x in zip(distinct, outcomes, strict=True)}

    def _verdict(self, outcome: Outcome, grader: str) -> Verdict:
        correct = outcome.reward >= self._right_at and not outcome.failure
        return Verdict(
            correct, outcome.failure or grader, outcome.reward, outcome.reason, outcome.parts or {}
        )
