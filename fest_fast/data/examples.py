"""Makes a file's examples: each a problem, its gold answer and perhaps a worked solution."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from ..errors import InputError
from ..labels import option_key, split_label
from ..notation import plain_notation
from ..recipe.schema import DataSettings, Named
from .cells import Chat, last_turn, with_last_turn
from .columns import NOT_TEXT, Column, Field, Sheet, fields_of
from .files import memory_rows, read_rows
from .golds import Gold, gold_in_solution, read_gold
from .marks import drop_marked_wrong, is_evidence, keep_right_traces, require_no_other_gold
from .options import Options, gold_letters, letter_among, names_several, options_in, with_options
from .problems import (
    PARTS_OF_A_PROBLEM,
    cannot_be_asked,
    columns_in,
    prepare_problem,
    unused_text,
    whole_problems,
)
from .rows import Row, Rows, bad_row
from .table_rows import check_answer_cells

_SKIPPED, _PLACEHOLDER = (
    "whose gold is in data.skip_answers",
    'whose gold says that there is none, as "N/A" does',
)
_NO_OPTION = "whose gold names none of their options"
_LONGEST_BARE_ANSWER = 200
_NO_ANSWER = re.compile(
    r"(?:n/a|nan|null|tbd|todo|omitted|see (?:the )?(?:solution|proof|above|below)|\?+|-{2,}|"
    r"(?:证明|答案|详)?(?:略|见解[析答]))[.。]?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Example:
    problem: str
    answer: str
    demo: str = ""
    benchmark: str = ""  # where the file names one
    choices: tuple[str, ...] = ()  # each listed option's `option_key`, if the answer is one or its letter
    row: bytes = b""  # the file's whole row, pickled, if the reward asks for it
    full_answer: str = ""  # with the unit or the order that `answer` lacks, for math-verify's sake

    @property
    def question(self) -> str:
        return last_turn(self.problem)


@dataclass(frozen=True)
class Reading:
    """A file's examples, and what the user should know of how they were found."""

    examples: list[Example]
    unanswered: int  # rows left out for want of a gold; the notes count any others
    columns: dict[str, str] = field(default_factory=dict)  # where each part came from
    headings: tuple[str, ...] = ()  # all that the file has
    lacks_named: tuple[str, ...] = ()  # parts whose column in the recipe is not in this file
    notes: tuple[str, ...] = ()
    rows: int = 0  # with those left out
    digest: str = field(default="", compare=False)  # of the rows, however they are read


def problem_key(problem: str) -> str:
    """Equal for repeats of a problem. Spacing does not count; letter case does, as a is not A."""
    return " ".join(unicodedata.normalize("NFC", problem).split())


def read_source(path: str, settings: DataSettings | None = None, with_rows: bool = False) -> Reading:
    """A file that lacks a column named in `settings` is read by the usual names: see `require_named`.

    `with_rows` is for a reward that reads each example's row, and so needs no gold.
    """
    if isinstance(path, Named):
        return read_in_memory(path.value, settings, path, with_rows)
    return _read(path, partial(read_rows, path), settings or DataSettings(), with_rows)


def read_in_memory(
    rows: object,
    settings: DataSettings | None = None,
    name: str = "the rows",
    with_rows: bool = False,
    to_ask: bool = True,
) -> Reading:
    """A list of dicts or a `datasets.Dataset`, read as a file of them would be. Messages call it `name`.

    Unless they are `to_ask` of a model, no row is left out for what only that would mind.
    """
    return _read(name, lambda _: memory_rows(rows, name), settings or DataSettings(), with_rows, to_ask)


def require_named(readings: dict[str, Reading], settings: DataSettings, parts: Sequence[str]) -> None:
    """Files may differ in their columns, but a name that none of them has is a mistake."""
    for part in [*parts, "format"] if "problem" in parts else parts:
        if readings and all(part in reading.lacks_named for reading in readings.values()):
            have = "; ".join(f"{path} has {', '.join(r.headings)[:300]}" for path, r in readings.items())
            key = "problem_format" if part == "format" else f"{part}_column"
            raise InputError(f"data.{key} is {getattr(settings, key)!r}, but there is no such column: {have}")


def joined(readings: Sequence[Reading]) -> Reading:
    """Several files as one. A note that some of them share is given once."""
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
        tuple(_counted(note, readings) for note in dict.fromkeys(n for x in readings for n in x.notes)),
        sum(reading.rows for reading in readings),
        " ".join(reading.digest for reading in readings),
    )


def _counted(note: str, readings: Sequence[Reading]) -> str:
    files = sum(note in reading.notes for reading in readings)
    return note + f" (in {files} of {len(readings)} files)" * (len(readings) > 1)


def _read(
    name: str,
    rows_under: Callable[[list[str]], Rows],
    settings: DataSettings,
    with_rows: bool,
    to_ask: bool = True,
) -> Reading:
    fields = fields_of(settings)
    sheet, wanted = _sheet(name, rows_under, fields, settings, with_rows, to_ask)
    problem, of_problems = whole_problems(sheet, fields[0], settings, fields[1].named + fields[2].named)
    fields[2] = fields[2]._replace(read=partial(fields[2].read, asked_in=problem.names))  # type: ignore[call-arg]
    answer, demo, options, benchmark = map(sheet.column, fields[1:])
    notes = _notes(sheet, problem, answer, options) + of_problems
    if wrong := to_ask and drop_marked_wrong(sheet, demo, answer):
        notes.append(f"passed over {wrong:,} demos that are marked wrong or cut off")
    golds = _golds(sheet, answer, demo)
    demos, demos_from = _demos(demo, answer, golds)
    rows = zip(problem.values, golds, demos, benchmark.values, strict=True)
    examples = [
        Example(_plain(text), gold.answer, worked, source or "", full_answer=gold.full_answer)
        for text, gold, worked, source in rows
    ]
    unmatched, of_options = _add_options(examples, options.values)
    taken = wanted - {"input", "instruction"} | {*problem.names}
    shown = [(example.problem, example.answer) for example in examples[: len(sheet.first_rows)]]
    notes += of_options + unused_text(sheet, problem, shown, taken) * (not settings.problem_format)
    has_options = any(example.choices for example in examples)
    if with_rows:
        examples = [replace(example, row=row) for example, row in zip(examples, sheet.whole, strict=True)]
    faults = _gold_faults(examples, settings)
    unanswered = sum(
        not (x.answer or x.row) or bool(fault) for x, fault in zip(examples, faults, strict=True)
    )
    if to_ask:
        unfit = enumerate(cannot_be_asked(name, problem.values, settings))
        faults = [faults[n] or fault or _NO_OPTION * (n in unmatched) for n, fault in unfit]
    kept = [x for x, fault in zip(examples, faults, strict=True) if (x.answer or x.row) and not fault]
    notes += _left_out(name, sheet.left_out + Counter(filter(None, faults)), any_left=bool(kept))
    kept = list(map(_for_the_verifier, kept)) if settings.clean_answers else kept
    columns = {
        "problem": str(problem),
        "answer": str(answer) or (f"the end of {demo}" if any(gold.answer for gold in golds) else ""),
        "demo": demos_from,
        "options": str(options) if has_options else "the problem" * any(x.choices for x in kept),
        "benchmark": str(benchmark),
    }
    lacks_named = [c.field.title for c in (problem, answer, demo) if c.field.named and not c.is_named]
    lacks_named += ["format"] * (not all(map(sheet.has, columns_in(settings.problem_format))))
    return Reading(
        kept,
        unanswered,
        {part: names for part, names in columns.items() if names},
        tuple(sheet.headings),
        tuple(lacks_named),
        tuple(notes),
        len(examples) + sheet.left_out.total(),
        sheet.digest.hexdigest(),
    )


def _sheet(
    name: str,
    rows_under: Callable[[list[str]], Rows],
    fields: list[Field],
    settings: DataSettings,
    with_rows: bool,
    to_ask: bool,
) -> tuple[Sheet, set[str]]:
    """With the names that an example may be made from."""
    names = [*(name for each in fields[:3] for name in each.names), *columns_in(settings.problem_format)]
    known = [key for name in names for key in (name, name.partition(".")[0])]
    wanted = {*known, *fields[3].names, *fields[4].names, *PARTS_OF_A_PROBLEM}

    def prepare(row: Row) -> str:
        keep_right_traces(row, fields[2].named)
        return prepare_problem(row) * to_ask

    sheet = Sheet(
        name, rows_under(known), cache(lambda key: key in wanted or is_evidence(key)), with_rows, prepare
    )
    _left_out(name, sheet.left_out, any_left=bool(sheet.rows))
    return sheet, wanted


def _left_out(name: str, reasons: Counter[str], any_left: bool) -> list[str]:
    counts = [f"{count:,} rows {reason}" for reason, count in reasons.items()]
    if not any_left:
        raise InputError(f"{name} has no rows" + f" but {' and '.join(counts)}" * bool(counts))
    return [f"left out {count}" for count in counts]


def _plain(problem: str) -> str:
    return Chat.of(problem.messages) if isinstance(problem, Chat) else problem


def _gold_faults(examples: list[Example], settings: DataSettings) -> list[str]:
    """To a reward of one's own, "N/A" or "null" may be an answer like any other."""
    skipped = {option_key(gold).casefold() for gold in settings.skip_answers}

    def fault(gold: str) -> str:
        if option_key(gold).casefold() in skipped:
            return _SKIPPED
        return _PLACEHOLDER * bool(skipped and settings.clean_answers and _NO_ANSWER.fullmatch(gold))

    return ["" if example.choices else fault(example.answer) for example in examples]


def _for_the_verifier(example: Example) -> Example:
    """With any options that the problem itself lists, if the gold is one of them, and in plain notation."""
    if example.choices:
        return example
    options, answer = options_in(last_turn(example.problem)), plain_notation(example.answer)
    if not options:
        full = example.full_answer or example.answer
        return example if answer == example.answer else replace(example, answer=answer, full_answer=full)
    keys, own = tuple(map(option_key, options)), option_key(example.answer)
    if letter := letter_among(example.answer, options):
        has_text = split_label(example.answer)[1]
        return replace(example, answer=letter if has_text else example.answer, choices=keys)
    choices = tuple(option_key(answer) if key == own else key for key in keys)
    return replace(example, answer=answer, choices=choices if own and keys.count(own) == 1 else ())


def _notes(sheet: Sheet, problem: Column, answer: Column, options: Column) -> list[str]:
    notes = []
    if sheet.separator and answer.names:
        rows, names = sheet.rows.items(), answer.names.items()
        cells = [(n, str(row.get(name))) for n, row in rows for name, first in names if n >= first]
        start = min(answer.names.values())
        above = [str(row.get(name)) for n, row in rows if n < start for name in answer.field.names]
        notes += check_answer_cells(cells, above, sheet.separator, sheet.name)
    for part, column in (("problem", problem), ("answer", answer)):
        if rivals := ", ".join(sheet.rivals(column)):
            notes.append(f"{rivals} could also be the {part}, and differs: set data.{part}_column to use it")
    if odd := [number for number, gold in zip(sheet.rows, answer.values, strict=True) if gold is NOT_TEXT]:
        if not (sheet.whole or any(gold and gold.answer for gold in answer.values)):
            cause = "the answer must be text or a number, unless reward.function is your own"
            raise bad_row(sheet.name, odd[0], cause)
        notes.append(
            f"{len(odd):,} golds are not text or numbers, and so no answer; the first is row {odd[0]}"
        )
    if not options.names and sheet.headings.keys() & options.field.names:
        notes.append("the options are not used: no row has a list of 2 to 26 texts")
    return notes


def _golds(sheet: Sheet, answer: Column, demo: Column) -> list[Gold]:
    if answer.names:
        golds = [gold or Gold("") for gold in answer.values]
    else:
        golds = [Gold(gold_in_solution(text or "")) for text in demo.values]
        require_no_other_gold(sheet, demo, golds)
    if not (sheet.whole or any(gold.answer for gold in golds)):
        raise InputError(
            f"{sheet.name}: no row has a gold answer in {str(answer) or 'a usual column'}, or boxed in a "
            f"solution (it has: {', '.join(sheet.headings)[:300]}); set data.answer_column"
        )
    return golds


def _demos(column: Column, answer: Column, golds: list[Gold]) -> tuple[list[str], str]:
    """From the demos' column, or else from an answer that is worked out, as GSM8K's are."""
    demos = [demo or "" for demo in column.values]
    if column.names.keys() - column.field.sure_names:
        worked = any(gold.solution for gold in golds)  # a "response" beside those is likely a model's attempt
        demos = ["" if worked or _is_only(g, demo) else demo for g, demo in zip(golds, demos, strict=True)]
    used = list(column.names) if any(demos) else []
    if not column.is_named and any(g.solution and not demo for g, demo in zip(golds, demos, strict=True)):
        demos = [demo or gold.solution for gold, demo in zip(golds, demos, strict=True)]
        used += answer.names
    return demos, ", ".join(used)


def _is_only(gold: Gold, demo: str) -> bool:
    if not 0 < len(demo) <= _LONGEST_BARE_ANSWER or any(
        mark in demo for mark in ("\\boxed", "\\fbox", "####")
    ):
        return False
    return read_gold(demo).answer == gold.answer


def _add_options(examples: list[Example], options: list[Options | None]) -> tuple[set[int], list[str]]:
    """In place. Returns the places whose gold names no option, and notes."""
    asked = {index: listed for index, listed in enumerate(options) if listed and examples[index].answer}
    letters, way = gold_letters([(examples[index].answer, listed) for index, listed in asked.items()])
    unmatched = set()
    for (index, listed), letter in zip(asked.items(), letters, strict=True):
        example = examples[index]
        letter = letter or letter_among(example.answer, listed)
        if not (letter or names_several(example.answer, listed)):
            unmatched.add(index)
            continue
        problem = with_last_turn(
            example.problem, with_options(last_turn(example.problem), listed, not letter)
        )
        answer = letter or ", ".join(filter(str.isalpha, example.answer))
        choices = tuple(map(option_key, listed)) if letter else ()
        examples[index] = replace(example, problem=problem, answer=answer, choices=choices)
    if unmatched and len(unmatched) == len(asked):  # a column of that name may hold anything
        return set(), ["the options are not used: no row's gold names one"]
    return unmatched, [f"each gold is read as {way}"] * bool(way)
