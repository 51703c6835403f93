"""Holds a source's rows, and finds the column that has each part of an example."""

import pickle
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from ..errors import InputError
from ..escapes import as_typed
from ..recipe.schema import DataSettings, RolloutSettings
from .cells import AnsweredBy, is_missing, table_cell, written_list
from .options import gather_options
from .rows import OwnRows, Row, bad_row, column_name, is_an_evaluations
from .shapes import (
    AFTER,
    BEFORE,
    MARK,
    MUST_AGREE,
    OTHER_GOLD,
    SYSTEM,
    columns_in,
    is_formatted,
    names_by_part,
)
from .table_rows import TableRow

T = TypeVar("T")
Reader = Callable[[Any, str], T]  # takes a cell and its column's name; gives something false for a blank
_ABSENT = object()
_FIRST_ROWS = 20


class Table:
    """Only the cells that an example may be made from are kept, each under its `column_name`."""

    def __init__(
        self, name: str, settings: DataSettings, with_rows: bool, rollout: RolloutSettings | None = None
    ) -> None:
        self.name, self.settings, self.with_rows = name, settings, with_rows
        self._has_environment = bool(rollout and rollout.environment)
        by_tools: AnsweredBy = "tools" if rollout and rollout.tools else "nobody"
        self.answered_by: AnsweredBy = "an environment" if self._has_environment else by_tools
        self.names, self.in_format = names_by_part(settings), columns_in(settings.problem_format)
        known = [name for part in ("problem", "answer", "demo") for name in self.names[part].all]
        self.known = [key for name in known + self.in_format for key in (name, name.partition(".")[0])]
        self.wanted = {*self.known, *self.names["options"].all, *self.names["benchmark"].all}
        self.wanted |= {*BEFORE, *AFTER, *SYSTEM, "tools"}
        self._keeps = cache(
            lambda x: x in self.wanted or x == "cut_off" or MARK.match(x) or OTHER_GOLD.match(x)
        )
        self.rows: list[Row] = []
        self.numbers = array("q")
        self.whole: list[bytes] = []  # for the reward or the environment: each as it is written, pickled
        self.own_rows = OwnRows()
        self.first_rows: list[Row] = []  # with every cell
        self.headings: dict[str, str] = {}  # all of them, in order, each with its spelling
        self.separator = ""  # only CSV has one
        self._kept = set[str]()
        # What the user is told of how the rows were read:
        self.found: dict[str, list[str]] = {}  # the columns that each part came from
        self.lacks_named: list[str] = []
        self.notes: list[str] = []

    def add(self, number: int, cells: Row) -> None:
        row = {column_name(heading): cell for heading, cell in cells.items()}
        if not row.keys() <= self.headings.keys():
            self.headings |= {column_name(heading): heading.strip() for heading in cells}
        gather_options(row)
        if {"dialogue", "response_mask"} <= row.keys():  # an evaluation's, whose response is one turn of that
            row["response"] = row.pop("dialogue")
        if is_an_evaluations(row) and is_formatted(row, self.settings.problem_format):
            self.in_format = []  # the evaluation that wrote it has done that
        _keep_right_traces(row, self.names["demo"].named)
        if len(self.rows) < _FIRST_ROWS:
            self.first_rows.append(row)
        self.rows.append({key: as_typed(cell) for key, cell in row.items() if self._keeps(key)})
        self.numbers.append(number)
        keeps_whole = self.with_rows or self._has_environment
        self.whole.append(pickle.dumps(self.own_rows.of(cells)) if keeps_whole else b"")
        self.separator = cells.separator if isinstance(cells, TableRow) else ""
        self._kept.update(row)

    def has(self, name: str) -> bool:
        if name in self._kept or name.partition(".")[0] not in self._kept:
            return name in self._kept
        return any(_under(row, name) is not _ABSENT for row in self.rows)

    def cell(self, row: Row, name: str) -> Any:
        """None if it is missing."""
        cell = _under(row, name)
        if isinstance(cell, str):
            return table_cell(cell) if self.separator else cell
        return None if cell is _ABSENT or is_missing(cell) else cell

    def each(self, read: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
        """What `read` makes of each row and its values in the `columns`. An error is given its row."""
        values = []
        try:
            for value in map(read, self.rows, *columns):
                values.append(value)
        except InputError as error:
            raise bad_row(self.name, self.numbers[len(values)], error) from None
        return values

    def source_of(self, part: str) -> str:
        return ", ".join(self.found[part])

    def is_named(self, part: str) -> bool:
        return any(map(self.has, self.names[part].named))

    def column(self, part: str, read: Reader[T], blank: T) -> list[T]:
        """From the best rank that any row fills: a few traces under "demo" are not padded with "solution"."""
        named, usual = self.names[part]
        if self.is_named(part):
            values = self._from_rank(part, named, read, blank)
            self.found[part] = self.found[part] or list(filter(self.has, named))
            return values
        if named:
            self.lacks_named.append(part)
        for rank in usual:
            values = self._from_rank(part, rank, read, blank)
            if self.found[part]:
                break
        return values

    def note_rivals(self, part: str, read: Reader[Any]) -> None:
        """Of usual names that were passed over, though they say something else in the first row."""
        row, values = self.rows[0], {}
        for name in () if self.is_named(part) else self.names[part].all:
            with suppress(InputError):
                if name in row and (cell := self.cell(row, name)) is not None:
                    values[name] = read(cell, name)
        used = [values.get(name) for name in self.found[part]]
        if rivals := ", ".join(name for name, value in values.items() if value and value not in used):
            self.notes.append(
                f"{rivals} could also be the {part}, and differs: set data.{part}_column to use it"
            )

    def _from_rank(self, part: str, rank: list[str], read: Reader[T], blank: T) -> list[T]:
        names, used = list(filter(self.has, rank)), self.found.setdefault(part, [])

        def value_in(row: Row) -> T:
            source, value = "", blank
            for name in names:
                if (cell := self.cell(row, name)) is None:
                    continue
                if (new := read(cell, name)) and not source:
                    source, value = name, new
                elif new and new != value:
                    cause = f"{source} and {name} differ, and either may be the {part}"
                    both = ", or data.problem_format to use both" if part == "problem" else ""
                    raise InputError(f"{cause}: set data.{part}_column{both}")
                if name not in MUST_AGREE or name in self.names[part].named:
                    break
            if source and source not in used:
                used.append(source)
            return value

        return self.each(value_in) if names else [blank] * len(self.rows)


def _under(row: Row, name: str) -> Any:
    """A dot in the name leads into an object, as in extra_info.answer."""
    if name in row or "." not in name:
        return row.get(name, _ABSENT)
    outer, _, inner = name.partition(".")
    if not isinstance(cell := row.get(outer), dict):
        return _ABSENT
    return _under({column_name(str(key)): value for key, value in cell.items()}, inner)


def _keep_right_traces(row: Row, named: list[str]) -> None:
    """OpenR1 lists several traces, and beside them whether each grader found each right."""
    for name in filter(row.__contains__, ("generations", *named)):
        marks = [written_list(x) for key, x in row.items() if key.startswith(("correct", "is_correct"))]
        traces = written_list(row[name])
        count = len(traces) if isinstance(traces, list) else 0
        if fitting := [x for x in marks if isinstance(x, list) and len(x) == count and bool in map(type, x)]:
            row[name] = [trace for trace, *right in zip(traces, *fitting, strict=True) if True in right]
        elif name not in named:  # nothing vouches for them
            row[name] = None
