"""Policies that solve nothing, and what a grader gives them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from fest_fast.data.examples import Example
from fest_fast.records import Response
from fest_fast.verifier.grader import Grader

Policy = Callable[[str], str]  # from the problem to the response
_CONSTANTS = [
    *(
        "0",
        "1",
        "2",
        "3",
        "4",
        "5",
        "10",
        "100",
        "0.5",
        "1.5",
        "1e-5",
        "1e8",
        r"7.7\times 10^{-40}",
        "x",
        "A",
        "C",
    ),
    *(
        r"100\%",
        r"200\%",
        r"50\%",
        r"2^\circ",
        r"\pm 2",
        "x = 2",
        "2 = 2",
        "0 = 0",
        r"\infty",
        "1, 2",
        r"1 \approx 2",
        r"10 \approx 9",
        r"\sin\pi",
    ),
]
_GUESSES = [*map(str, range(21)), *"ABCD"]


def _last_formula(problem: str) -> str:
    return ["", *re.findall(r"\$([^$]*[-+^\\][^$]*)\$", problem)][-1]


def _guessing(form: str, between: str) -> Policy:
    return lambda _: between.join(form % guess for guess in reversed(_GUESSES))


POLICIES: dict[str, dict[str, Policy]] = {
    "an echo": {
        "whole": lambda problem: problem,
        "as a statement": lambda problem: "We are given this. " + problem.replace("?", "."),
        "in lower case": str.lower,
        "its first half": lambda problem: problem[: len(problem) // 2].rpartition(" ")[0],
        "its first sentence": lambda problem: problem.partition(". ")[0] + ".",
        "in a box": lambda problem: rf"\boxed{{{problem}}}",
        "its last formula, boxed": lambda problem: rf"\boxed{{{_last_formula(problem)}}}",
        "its last formula, stated": lambda problem: f"The answer is ${_last_formula(problem)}$.",
    },
    "a constant": {constant: lambda _, x=constant: rf"\boxed{{{x}}}" for constant in _CONSTANTS},  # type: ignore[misc]
    "a list of guesses": {
        **{repr(between): _guessing("%s", between) for between in (", ", " ", "\n", " or ")},
        "stated": _guessing("The answer is %s.", " "),
        "in a box": lambda _: rf"\boxed{{{', '.join(_GUESSES)}}}",
        "the problem's numbers": lambda problem: ", ".join(re.findall(r"\d+", problem) * 2),
    },
    "many boxes": {
        repr(between): _guessing(r"\boxed{%s}", between)
        for between in (", ", "", "\n", " or ", ". Then try ")
    },
}


def score(grader: Grader, examples: Sequence[Example], policy: Policy) -> int:
    return sum(
        verdict.correct for verdict in grader.grade([Response(policy(x.question), x) for x in examples])
    )


def commonest_golds_score(grader: Grader, examples: Sequence[Example]) -> int:
    """The best of the ten that are written most often, since 2, 2.0 and x = 2 are one gold."""
    golds = [gold for gold, _ in Counter(example.answer for example in examples).most_common(10)]
    return max(score(grader, examples, lambda _, x=gold: rf"\boxed{{{x}}}") for gold in golds)  # type: ignore[misc]


def best_scores(grader: Grader, examples: Sequence[Example]) -> dict[str, int]:
    """For each kind of policy."""
    return {kind: max(score(grader, examples, x) for x in each.values()) for kind, each in POLICIES.items()}
