"""Finds the problems that two files share, so that none that is evaluated on is trained on."""

# ruff: noqa: RUF071

from collections.abc import Iterable, Sequence
from os.path import commonprefix

from .conversations import Conversation
from .examples import Example, problem_key

_WORDS_OF_AN_INSTRUCTION = 4


def shared_problems(ours: Sequence[Example], others: Iterable[Sequence[Example]]) -> set[Conversation]:
    """Those of one file that another has too: under any system message, or but for one file's instruction."""
    asked, bare = set[str](), set[str]()
    for examples in others:
        asked.update(keys := [question_key(example.problem) for example in examples])
        bare.update(_without_instruction(keys))
    if not asked:
        return set()
    keys = [question_key(example.problem) for example in ours]
    each = zip(ours, keys, _without_instruction(keys), strict=True)
    return {example.problem for example, key, alone in each if key in asked or key in bare or alone in asked}


def question_key(problem: Conversation) -> str:
    asked = problem[: problem.asked_at + 1]
    return problem_key(" ".join(turn.content for turn in asked if turn.role != "system"))


def _without_instruction(keys: list[str]) -> list[str]:
    """Less the whole words that all of them start with, and those that all end with."""
    start = commonprefix(keys).rpartition(" ")[0]
    end = commonprefix([key[::-1] for key in keys]).rpartition(" ")[0][::-1]
    if len(set(keys)) < 2 or len(f"{start} {end}".split()) < _WORDS_OF_AN_INSTRUCTION:
        return keys
    return [key.removeprefix(start).removesuffix(end).strip() for key in keys]
