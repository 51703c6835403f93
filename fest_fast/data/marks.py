"""What a file of a model's attempts says of them: which are wrong, and what the answer really is."""

import re
from contextlib import suppress
from typing import Any

from ..errors import InputError
from .cells import DIALOGUES, is_missing, literal
from .columns import Column, Sheet
from .golds import Gold, read_gold
from .rows import Row, bad_row, quoted

_MARK = re.compile(r"(?:is_)?correct(?:ness\w*)?")
_GOLD = re.compile(
    r"(?!pred|model|gen|extr|parsed|is_|has_)(?:\w*(?:answers?|gold|truth)|ans|gt|label|expected)"
)
_ATTEMPTS = {"generations", "generated_solution", "response", "completion", "output", *DIALOGUES}


def is_evidence(name: str) -> bool:
    return name == "cut_off" or bool(_MARK.fullmatch(name) or _GOLD.fullmatch(name))


def keep_right_traces(row: Row, names: list[str]) -> None:
    """OpenR1 lists several traces, and beside them whether each grader found each right."""
    marks = [_listed(cell) for key, cell in row.items() if key.startswith(("correct", "is_correct"))]
    for name in filter(row.__contains__, ("generations", *names)):
        traces = _listed(row[name])
        if fitting := [each for each in marks if len(each) == len(traces) and bool in map(type, each)]:
            row[name] = [trace for trace, *right in zip(traces, *fitting, strict=True) if True in right]
        elif name not in names:  # nothing vouches for them
            row[name] = None


def drop_marked_wrong(sheet: Sheet, demo: Column, answer: Column) -> int:
    """In place, and returns how many. A mark beside a model's attempt says nothing of a reference."""
    if _ATTEMPTS.isdisjoint(demo.names) and not _ATTEMPTS.isdisjoint(sheet.headings.keys() - DIALOGUES):
        return 0
    names, count = [name for name in _marks(sheet) if name not in answer.names], 0
    for place, row in enumerate(sheet.rows.values()):
        marks = {_truth(row.get(name)) for name in names} - {None}
        if demo.values[place] and (marks == {False} or _truth(row.get("cut_off"))):
            demo.values[place], count = "", count + 1
    return count


def require_no_other_gold(sheet: Sheet, demo: Column, golds: list[Gold]) -> None:
    """For golds that were taken from the solutions, which may be a model's."""
    others = {"correct"}.difference(_marks(sheet))
    for name in (name for name in sheet.headings if name in others or _GOLD.fullmatch(name)):
        for (number, row), gold in zip(sheet.rows.items(), golds, strict=True):
            try:
                other = read_gold(row.get(name)).answer
            except InputError:  # a truth value or an object
                continue
            if gold.answer and other and gold.answer not in (other, *other.split(", ")):
                cause = f"the gold may be {quoted(other)}, in {name}, or {quoted(gold.answer)}, in {demo}"
                raise bad_row(sheet.name, number, f"{cause}: set data.answer_column to one of them")


def _marks(sheet: Sheet) -> list[str]:
    """A column called "correct" that has other values than true and false is the right answer."""
    cells = {
        name: [row.get(name) for row in sheet.rows.values()]
        for name in filter(_MARK.fullmatch, sheet.headings)
    }
    return [
        name for name in cells if all(is_missing(x) or x == "" or _truth(x) is not None for x in cells[name])
    ]


def _truth(cell: Any) -> bool | None:
    """A table has only text."""
    word = str(cell).strip().lower().removesuffix(".0") if isinstance(cell, str | int | float) else ""
    return {"true": True, "1": True, "false": False, "0": False}.get(word)


def _listed(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.startswith("["):  # in a table
        with suppress(InputError):
            cell = literal(cell)
    return cell if isinstance(cell, list) else []
