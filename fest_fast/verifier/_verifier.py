"""Turns the workers' outcomes into verdicts."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..errors import InputError
from ._pool import Outcome, Pool, StartError


@dataclass(frozen=True)
class Verdict:
    correct: bool
    decided_by: str  # "math-verify", "function" (the user's), "timeout" or "error"
    reward: float
    reason: str = ""  # why, for a timeout or an error


class Verifier:
    """Usable from any thread, and after CUDA has started.

    `function` is "math", or "package.module:name" for name(response, answer) -> float, where a reward of 1
    or more is correct. A job that raises, or runs past `timeout` seconds, has reward 0.
    """

    def __init__(self, function: str = "math", *, timeout: float = 10.0, workers: int | None = None) -> None:
        if function != "math" and not re.fullmatch(r"[\w.]+:\w+", function):
            raise InputError(f'the reward function must be "math" or "package.module:name", not {function!r}')
        if workers is None:
            workers = min(len(os.sched_getaffinity(0)), 32)
        if not (0 < timeout < math.inf and workers > 0):
            raise InputError(f"timeout and workers must be finite and above 0, not {timeout} and {workers}")
        self._grader = "math-verify" if function == "math" else "function"
        self._pool = Pool(function, workers, timeout)
        try:
            self._pool.start()
        except StartError as error:
            raise InputError(f"the reward function {function!r} cannot be loaded: {error}") from None

    def check(self, responses: Sequence[str], answers: Sequence[str]) -> list[Verdict]:
        """One verdict for each response, in order."""
        for name, texts in (("responses", responses), ("answers", answers)):
            if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
                raise TypeError(f"{name} must be a list of str")
        if len(responses) != len(answers):
            raise ValueError(f"got {len(responses)} responses but {len(answers)} answers")
        jobs = list(zip(responses, answers, strict=True))
        outcomes = self._pool.run(list(dict.fromkeys(jobs)))
        return [self._verdict(outcomes[job]) for job in jobs]

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _verdict(self, outcome: Outcome) -> Verdict:
        return Verdict(outcome.reward >= 1, outcome.failure or self._grader, outcome.reward, outcome.reason)
