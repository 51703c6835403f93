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
_OPTIONS = "\n\nA. "  # as `with_options` lists them
_MOST_SENTENCES = 3  # that may be the problems' own, at the inner end of what they all share
_BETWEEN_SENTENCES, _WORD = re.compile(r"(?<=[.?!:]) "), re.compile(r"[^\W\d]{2,}")


def shared_problems(ours: Sequence[Example], others: Iterable[Sequence[Example]]) -> set[Conversation]:
    """Those of one file that another has too: under any system message, and any instruction of either's."""
    asked, golds_of_bare = set[str](), defaultdict(set)
    for examples in others:
        asked.update(question_key(example.problem) for example in examples)
        for example, form in _without_instructions(examples):
            golds_of_bare[form].add(example.answer)
    if not asked:
        return set()
    shared = {x.problem for x in ours if (key := question_key(x.problem)) in asked or key in golds_of_bare}
    for example, form in _without_instructions(ours):
        # What is left once both lose their instructions may be of two tasks, as "3 and 4" is.
        has_its_gold = example.answer and example.answer in golds_of_bare.get(form, ())
        if form in asked or (has_its_gold and len(_WORD.findall(form)) > 1):
            shared.add(example.problem)
    return shared


def question_key(problem: Conversation) -> str:
    asked = problem[: problem.asked_at + 1]
    return problem_key(" ".join(turn.content for turn in asked if turn.role != "system"))


def _without_instructions(examples: Sequence[Example]) -> Iterator[tuple[Example, str]]:
    """Each problem, less each thing that all in its file, or all from its source, may have been told."""
    by_source = defaultdict(list)
    for example in examples:
        by_source[example.benchmark].append(example)
    for some in [examples, *by_source.values()] if len(by_source) > 1 else [examples]:
        whole = [(x, question_key(x.problem), "") for x in some]
        for keyed in (whole, [_apart_from_options(x) for x in some if _OPTIONS in x.question]):
            for start, end in _instructions(list({key for _, key, _ in keyed})):
                yield from (
                    (x, key.removeprefix(start).removesuffix(end).strip() + rest) for x, key, rest in keyed
                )


def _apart_from_options(example: Example) -> tuple[Example, str, str]:
    """An instruction may end the question, and come before them."""
    question, _, options = example.question.rpartition(_OPTIONS)
    return example, question_key(example.problem.asking(question)), f" {problem_key(_OPTIONS + options)}"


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
