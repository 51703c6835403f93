"""Finds the problems that two files share, so that none that is evaluated on is trained on."""

# ruff: noqa: RUF071

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from os.path import commonprefix

from .conversations import Conversation
from .examples import Example, problem_key

_WORDS_OF_AN_INSTRUCTION = 4
_MOST_SENTENCES = 3  # that may be the problems' own, at the inner end of what they all share
_BETWEEN_SENTENCES, _WORD = re.compile(r"(?<=[.?!:]) "), re.compile(r"[^\W\d]{2,}")


def shared_problems(ours: Sequence[Example], others: Iterable[Sequence[Example]]) -> set[Conversation]:
    """Those of one file that another has too: under any system message, and any instruction of either's."""
    asked, bare = set[str](), set[str]()
    for examples in others:
        asked.update(question_key(example.problem) for example in examples)
        bare.update(form for _, form in _without_instructions(examples))
    if not asked:
        return set()
    shared = {x.problem for x in ours if (key := question_key(x.problem)) in asked or key in bare}
    # "3 and 4" may be all that is left of two different tasks.
    asked.update(form for form in bare if len(_WORD.findall(form)) > 1)
    return shared | {problem for problem, form in _without_instructions(ours) if form in asked}


def question_key(problem: Conversation) -> str:
    asked = problem[: problem.asked_at + 1]
    return problem_key(" ".join(turn.content for turn in asked if turn.role != "system"))


def _without_instructions(examples: Sequence[Example]) -> Iterator[tuple[Conversation, str]]:
    """Each problem, less each thing that all in its file, or all from its source, may have been told."""
    keys, by_source = {x.problem: question_key(x.problem) for x in examples}, defaultdict(list)
    for example in examples:
        by_source[example.benchmark].append(example.problem)
    for problems in [list(keys), *by_source.values()] if len(by_source) > 1 else [list(keys)]:
        for start, end in _instructions(list({keys[problem] for problem in problems})):
            yield from ((x, keys[x].removeprefix(start).removesuffix(end).strip()) for x in problems)


def _instructions(keys: list[str]) -> set[tuple[str, str]]:
    """Of the whole words that all start with, and all end with. "What is" may belong to the problems."""
    if len(keys) < 2:
        return set()
    start = commonprefix(keys).rpartition(" ")[0]
    end = commonprefix([key[::-1] for key in keys]).rpartition(" ")[0][::-1]
    starts = [start[: x.start()] for x in _BETWEEN_SENTENCES.finditer(f"{start} ")][-_MOST_SENTENCES:]
    ends = [end[x.end() :] for x in _BETWEEN_SENTENCES.finditer(end)][:_MOST_SENTENCES]
    found = set(product(["", *starts], ["", *ends, end]))
    if len(f"{start} {end}".split()) >= _WORDS_OF_AN_INSTRUCTION:
        found.add((start, end))
    return {(a, b) for a, b in found if a or len(b.split()) >= _WORDS_OF_AN_INSTRUCTION}
