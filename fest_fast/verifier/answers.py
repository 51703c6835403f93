"""Finds the answer in a response or a solution, and respells it: the one way to csrc/finding/."""

import importlib
import re
from collections.abc import Sequence
from functools import lru_cache
from types import ModuleType
from typing import NamedTuple

from ..errors import RunError, explaining
from ..escapes import as_typed
from ..notation import respelled

_MAY_BE_WORKED = re.compile(r"\n|box|####|(?i:answer)|答")


class Case(NamedTuple):
    """All that a built-in reward is told of one response."""

    response: str
    answer: str
    problem: str = ""
    cut_off: bool = False
    choices: tuple[str, ...] = ()


class Commitment(NamedTuple):
    form: str  # "box", "tag", "statement" or "closing"; "" if there is no answer
    offers: tuple[str, ...]  # the last answer, after any alternatives or parts that are offered with it
    phrases: tuple[str, ...]  # for each, all that is said there
    boxes: tuple[str, ...]  # every different one
    said: str  # all that follows the thinking, if nothing in it is marked

    @property
    def is_marked(self) -> bool:
        return self.form not in ("", "closing")


class Claim(NamedTuple):
    gold: str
    problem: str
    offers: tuple[str, ...]
    boxes: tuple[str, ...]
    phrase: str


def native() -> ModuleType:
    """Imported only when needed, so that a user's own function needs no compiler."""
    remedy = "in the source tree, run `pip install -e .` or `python setup.py build_ext --inplace`"
    with explaining("the C++ verifier is not built", ImportError, remedy=remedy, kind=RunError):
        module = importlib.import_module("._native", __package__)
        if not hasattr(module, "find"):
            raise ImportError("the one that is there was built from older sources")
        return module


def commitments(cases: Sequence[Case], needs_a_box: bool = False, threads: int = 1) -> list[Commitment]:
    given = [(case.response, case.problem, case.cut_off) for case in cases]
    return [Commitment(*found) for found in native().find(given, needs_a_box, threads)]


def claim_of(case: Case, found: Commitment) -> Claim:
    offers, boxes = (tuple(map(respelled, texts)) for texts in (found.offers, found.boxes))
    phrase = respelled(found.phrases[-1]) if found.phrases else ""
    return Claim(_gold(case.answer), _problem(case.problem), offers, boxes, phrase)


def listed_boxes(solution: str) -> tuple[str, ...]:
    """What the last box holds, after any that are listed just before it."""
    return native().listed_boxes(solution) if "box" in solution else ()


@lru_cache(1024)
def _gold(answer: str) -> str:
    """A gold that is a worked solution has its answer where a response would."""
    if _MAY_BE_WORKED.search(answer):
        (found,) = commitments([Case(answer, "")])
        answer = ", ".join(found.offers) if found.is_marked else answer
    return respelled(as_typed(answer))


_problem = lru_cache(1024)(respelled)
