"""Makes a file's examples: each a problem, its gold answer and perhaps a worked solution."""

import hashlib
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ..errors import InputError
from ..labels import option_key, split_label
from ..notation import plain_notation
from ..recipe.schema import NO_REWARD, DataSettings, Recipe, RolloutSettings
from ..verifier.grader import has_built_in
from .cells import is_missing
from .conversations import Conversation, Transcript
from .files import read_rows
from .golds import Gold
from .options import Options, gold_letters, letter_among, options_in, read_options, with_options
from .problems import (
    TEMPLATED_TWICE,
    WITH_MEDIA,
    cannot_be_asked,
    has_media,
    note_unused_text,
    whole_problems,
)
from .rows import require_rows
from .solutions import golds_and_demos
from .table import Table
from .table_rows import is_total

_SKIPPED = "whose gold is in data.skip_answers"
_PLACEHOLDER = 'whose gold says that there is none, as "N/A" does'
_NO_OPTION = "whose gold names none of their options"
_NO_ANSWER = re.compile(
    r"(?:n/a|nan|null|tbd|todo|omitted|see (?:the )?(?:solution|proof|above|below)|\?+|-{2,}|"
    r"(?:证明|答案|详)?(?:略|见解[析答]))[.。]?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Example:
    problem: Conversation
    answer: str
    demo: str = ""  # perhaps a `Transcript`
    benchmark: str = ""  # where the file names one
    choices: tuple[str, ...] = ()  # each listed option's `option_key`, if the answer is one or its letter
    row: bytes = b""  # the file's whole row, pickled, if the reward or the environment reads it
    full_answer: str = ""  # with the unit or the order that `answer` lacks, for math-verify's sake

    @property
    def question(self) -> str:
        return self.problem.question


@dataclass(frozen=True)
class Reading:
    """A file's examples, and what the user should know of how they were found."""

    examples: list[Example]
    unanswered: int  # rows left out for want of a gold; the notes count any others
    columns: dict[str, str]  # where each part came from
    headings: tuple[str, ...]  # all that the file has
    lacks_named: tuple[str, ...]  # parts whose column in the recipe is not in this file
    notes: tuple[str, ...]
    rows: int  # with those left out
    digest: str = field(compare=False)  # of the cells as they are written, whatever is made of them
    lacking_rows: int = 0  # of an evaluation's lines


def problem_key(problem: Conversation | str) -> str:
    """Equal for repeats of a problem. Spacing does not count; letter case does, as a is not A."""
    return " ".join(unicodedata.normalize("NFC", str(problem)).split())


def read_for(recipe: Recipe, source: str, with_rows: bool) -> Reading:
    """A reward of one's own may ask the row or the environment. Only a built-in one then needs a gold."""
    reward = recipe.reward.function
    with_rows = ":" in reward and (with_rows or bool(recipe.rollout.environment))
    reading = read_source(source, recipe.data, with_rows or reward == NO_REWARD, recipe.rollout)
    require_rows(source, reading.lacking_rows if with_rows or recipe.rollout.environment else 0)
    if not (with_rows and has_built_in(reward)):
        return reading
    if not (kept := [example for example in reading.examples if example.answer]):
        raise InputError(f"{source}: no row has a gold answer, which {reward} needs; set data.answer_column")
    return replace(reading, examples=kept, unanswered=reading.unanswered + len(reading.examples) - len(kept))


def read_source(
    source: str,
    settings: DataSettings | None = None,
    with_rows: bool = False,
    rollout: RolloutSettings | None = None,
) -> Reading:
    """A file that lacks a column named in `settings` is read by the usual names: see `require_named`.

    `with_rows` is for a reward that reads each example's row, and so needs no gold.
    """
    table, left_out = Table(source, settings or DataSettings(), with_rows, rollout), Counter[str]()
    digest = hashlib.sha256()
    for number, cells in read_rows(source, table.known):
        if all(is_missing(cell) or cell == "" for cell in cells.values()):
            continue
        digest.update(ascii(cells).encode())
        if has_media(cells):
            left_out[WITH_MEDIA] += 1
        elif is_total(cells):
            left_out["of a spreadsheet's totals"] += 1
        else:
            table.add(number, cells)
    rows = len(table.rows) + left_out.total()
    examples, faults = examples_in(table) if table.rows else ([], [])
    left_out.update(filter(None, faults))
    no_gold = [
        not (x.answer or with_rows or x.problem.fault) or f in (_SKIPPED, _PLACEHOLDER)
        for x, f in zip(examples, faults, strict=True)
    ]
    if 2 * left_out[TEMPLATED_TWICE] > len(examples):
        raise InputError(f"{source} has {left_out[TEMPLATED_TWICE]:,} problems {TEMPLATED_TWICE}")
    counts = [f"{count:,} rows {reason}" for reason, count in left_out.items()]
    if not (kept := [x for x, *why in zip(examples, faults, no_gold, strict=True) if not any(why)]):
        raise InputError(f"{source} has no rows" + (f" but {' and '.join(counts)}" if counts else ""))
    return Reading(
        kept,
        sum(no_gold),
        {part: table.source_of(part) for part, names in table.found.items() if names},
        tuple(table.headings),
        tuple(table.lacks_named),
        (*table.notes, *(f"left out {count}" for count in counts)),
        rows,
        digest.hexdigest(),
        table.own_rows.lacking,
    )


def examples_in(table: Table) -> tuple[list[Example], list[str]]:
    """One for each row; and for each why it cannot be trained on, or ""."""
    settings, problems = table.settings, whole_problems(table)
    golds, demos = golds_and_demos(table)
    options = _lettered_options(table, golds)
    benchmarks = table.column("benchmark", _read_benchmark, "")
    skipped = {option_key(gold).casefold() for gold in settings.skip_answers}

    @cache
    def gold_fault(gold: str) -> str:
        """To a reward of one's own, "N/A" or "null" may be an answer like any other."""
        if option_key(gold).casefold() in skipped:
            return _SKIPPED
        return _PLACEHOLDER if skipped and settings.clean_answers and _NO_ANSWER.fullmatch(gold) else ""

    examples, faults, passed_over = [], [], Counter[str]()
    for problem, gold, demo, benchmark, row, (listed, letters) in zip(
        problems, golds, demos, benchmarks, table.whole, options, strict=True
    ):
        if unfit := isinstance(demo, Transcript) and not problem.fault and _transcript_fault(demo, problem):
            passed_over[unfit] += 1
        example = Example(
            problem, gold.answer, "" if unfit else demo, benchmark, row=row, full_answer=gold.full_answer
        )
        fault = cannot_be_asked(problem, settings.template)
        if letters:
            example = _with_options(example, listed, letters)
        else:
            fault = gold_fault(gold.answer) or fault or (_NO_OPTION if listed else "")
        examples.append(_for_the_verifier(example) if settings.clean_answers else example)
        faults.append(fault)
    table.notes += [f"passed over {count:,} demos {unfit}" for unfit, count in passed_over.items()]
    if not table.found["options"] and any(example.choices for example in examples):
        table.found["options"] = ["the problem"]
    if not table.in_format:
        note_unused_text(table, [(str(x.problem), x.answer) for x in examples[: len(table.first_rows)]])
    return examples, faults


def require_named(readings: dict[str, Reading], settings: DataSettings, parts: Sequence[str]) -> None:
    """Files may differ in their columns, but a name that none of them has is a mistake."""
    for part in [*parts, "format"] if "problem" in parts else parts:
        if readings and all(part in reading.lacks_named for reading in readings.values()):
            have = "; ".join(f"{path} has {', '.join(r.headings)[:300]}" for path, r in readings.items())
            key = "problem_format" if part == "format" else f"{part}_column"
            raise InputError(f"data.{key} is {getattr(settings, key)!r}, but there is no such column: {have}")


def joined(readings: Sequence[Reading]) -> Reading:
    """Several files as one. A note that some of them share is given once."""
    if len(readings) == 1:
        return readings[0]
    notes = Counter(note for reading in readings for note in reading.notes)
    return Reading(
        [example for reading in readings for example in reading.examples],
        sum(reading.unanswered for reading in readings),
        {
            part: "; ".join(dict.fromkeys(each.columns[part] for each in readings if part in each.columns))
            for reading in readings
            for part in reading.columns
        },
        tuple(dict.fromkeys(heading for reading in readings for heading in reading.headings)),
        tuple(part for part in readings[0].lacks_named if all(part in x.lacks_named for x in readings)),
        tuple(f"{note} (in {files} of {len(readings)} files)" for note, files in notes.items()),
        sum(reading.rows for reading in readings),
        " ".join(reading.digest for reading in readings),
    )


def _transcript_fault(demo: Transcript, problem: Conversation) -> str:
    opening, question = problem_key(demo.opening), problem_key(problem.question)
    if opening not in question and question not in opening:
        return "that begin with another question than their row's"
    return demo.fault


def _read_benchmark(cell: object, _: str) -> str:
    return sys.intern(str(cell).strip()) if type(cell) in (str, int) else ""


def _lettered_options(table: Table, golds: list[Gold]) -> list[tuple[Options, str]]:
    """Each row's options, and the letters that its gold names among them."""
    options: list[Options] = table.column("options", lambda cell, _: read_options(cell), ())
    if not table.found["options"] and table.headings.keys() & table.names["options"].all:
        table.notes.append("the options are not used: no row has a list of 2 to 26 texts")
    asked = {n: (golds[n].answer, listed) for n, listed in enumerate(options) if listed and golds[n].answer}
    letters, way = gold_letters(list(asked.values()))
    lettered: list[tuple[Options, str]] = [((), "")] * len(golds)
    if any(letters):
        for n, letter in zip(asked, letters, strict=True):
            lettered[n] = options[n], letter
        table.notes += [f"each gold is read as {way}"] if way else []
    else:  # a column of that name may hold anything
        table.found["options"] = []
        table.notes += ["the options are not used: no row's gold names one"] if asked else []
    return lettered


def _with_options(example: Example, options: Options, letters: str) -> Example:
    several = len(letters) > 1
    problem = example.problem.asking(with_options(example.question, options, several))
    choices = () if several else tuple(map(option_key, options))
    return replace(example, problem=problem, answer=letters, choices=choices)


def _for_the_verifier(example: Example) -> Example:
    """With any options that the problem itself lists, if the gold is one of them, and in plain notation."""
    if example.choices:
        return example
    options, answer = options_in(example.question), plain_notation(example.answer)
    if not options:
        full = example.full_answer or example.answer
        return example if answer == example.answer else replace(example, answer=answer, full_answer=full)
    keys, own = tuple(map(option_key, options)), option_key(example.answer)
    if letter := letter_among(example.answer, options):
        has_text = split_label(example.answer)[1]
        return replace(example, answer=letter if has_text else example.answer, choices=keys)
    choices = tuple(option_key(answer) if key == own else key for key in keys)
    return replace(example, answer=answer, choices=choices if own and keys.count(own) == 1 else ())
