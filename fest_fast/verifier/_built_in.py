"""The built-in rewards, as far as they go in this process. What they are not sure of is for the workers."""

import json
import re
from collections.abc import Sequence

from ..labels import split_label
from ..records import Response, Verdict
from ._conventions import Attempt
from .answers import Case, Commitment, claim_of, commitments, native
from .letters import chosen_letter, picks_the_gold

BUILT_IN = ("math", "math-strict", "math-verify")
_AN_OPTION = re.compile(r"[A-J]|(?:\\text(?:bf)?\{)?\([A-J]\)\}?")
# "A lot of work" and "I think so" begin with a word, which mathematics would take for a letter with a unit.
_PROSE = re.compile(r"(?:[AI]|a [a-z]+) [a-z ]+(?<!units)")


class BuiltIn:
    def __init__(self, name: str, threads: int) -> None:
        self._native, self._name, self._threads = native(), name, threads
        self.fallback = "math-verify" if name == "math-verify" else "sympy"

    def grade(self, responses: Sequence[Response]) -> list[Verdict | Attempt]:
        """An attempt stands for a verdict that needs the fallback."""
        cases = list(map(self._case, responses))
        grade = self._as_math_verify if self._name == "math-verify" else self._as_math
        distinct = list(dict.fromkeys(cases))
        results = dict(zip(distinct, grade(distinct), strict=True))
        return [results[case] for case in cases]

    def _case(self, response: Response) -> Case:
        text, gold, prompt, _, cut_off, _ = response
        if self._name == "math-verify":
            return Case(text, gold.answer, choices=gold.choices)
        opening = "<think>" * prompt.rstrip().endswith("<think>")
        return Case(opening + text, gold.full_answer or gold.answer, gold.question, cut_off, gold.choices)

    def _as_math(self, cases: Sequence[Case]) -> list[Verdict | Attempt]:
        found = commitments(cases, self._name == "math-strict", self._threads)
        claims = list(map(claim_of, cases, found))
        results = self._native.judge(claims, self._threads)
        return [
            _by_letter(case, each)
            or _native_verdict(_names_the_option(case, each) or (not _is_prose(case, each) and result))
            or Attempt(json.dumps(claim), "")
            for case, each, claim, result in zip(cases, found, claims, results, strict=True)
        ]

    def _as_math_verify(self, cases: Sequence[Case]) -> list[Verdict | Attempt]:
        results = self._native.judge_as_math_verify([case[:2] for case in cases], self._threads)
        return [
            (_by_letter(case, _plain_pick(case)) if case.choices else None)
            or _native_verdict(result)
            or Attempt(case.response, case.answer)
            for case, result in zip(cases, results, strict=True)
        ]


def _native_verdict(result: bool | str) -> Verdict | None:
    return Verdict(result, "native", float(result)) if isinstance(result, bool) else None


def _by_letter(case: Case, found: Commitment) -> Verdict | None:
    """As mathematics, E and I are constants and "A, B" is a list, so options are not left to it."""
    right = picks_the_gold(found, case.answer, case.choices) if case.choices else None
    return None if right is None else Verdict(right, "letter", float(right))


def _names_the_option(case: Case, found: Commitment) -> bool:
    """A gold such as (C) may be an option's letter, though no options are known."""
    is_a_letter = not case.choices and _AN_OPTION.fullmatch(case.answer)
    return bool(is_a_letter and chosen_letter(found) == split_label(case.answer)[0])


def _is_prose(case: Case, found: Commitment) -> bool:
    """Whether the gold is a lone letter that the response has only as a word."""
    offer = found.offers[-1] if found.offers else ""
    return bool(_PROSE.fullmatch(offer)) and split_label(case.answer) == (offer[0].upper(), "")


def _plain_pick(case: Case) -> Commitment:
    """Under math-verify only a marked pick or a single line counts, but even one within the thinking."""
    after, whole = (
        re.sub("</?think>", " ", x) for x in (case.response.rpartition("</think>")[2], case.response)
    )
    for found in commitments([Case(after, ""), Case(whole, "")]):
        if found.form == "statement":
            return found._replace(offers=found.offers[-1:], phrases=found.phrases[-1:])
        if found.is_marked:
            return found
        line = found.said.strip()
        if "\n" not in line and chosen_letter(
            alone := Commitment("box", (line,), (line,), (), ""), case.choices
        ):
            return alone
    return Commitment("", (), (), (), "")
