"""Finds the column that holds each field of an example, under the recipe's names or the usual ones."""

import hashlib
import pickle
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ..errors import InputError
from ..escapes import as_typed
from ..recipe.schema import DataSettings
from .cells import DIALOGUES, demo_text, is_missing, problem_text, table_cell
from .golds import Gold, read_gold, read_gold_as_written
from .options import gather_options, read_options
from .rows import Row, Rows, bad_row, column_name
from .table_rows import TableRow

# Ranks of names, the best first. Within one the first name that a row has wins, unless they must agree.
_OTHER_PROBLEMS = ["query", "instruction", "input", "problem_statement", "question_text"]
_OTHER_ANSWERS = ["final_answer", "ground_truth", "gold", "gold_answer", "expected_answer", "correct_answer"]
_OTHER_ANSWERS += ["answers", "answerkey"]
_PROBLEM = [["problem", "question", "prompt"], _OTHER_PROBLEMS, DIALOGUES]
_ANSWER = [["answer", "reward_model", "reward_model.ground_truth"], _OTHER_ANSWERS]
_MUST_AGREE = {*_OTHER_PROBLEMS, *_OTHER_ANSWERS}
# These may hold something else, such as the bare answer, so they count only where they hold a solution.
_LIKELY_DEMOS = "generations solution generated_solution cot_content rationale response completion output"
_DEMO = [["demo", "target"], *([name] for name in (*_LIKELY_DEMOS.split(), *DIALOGUES))]
_ABSENT = object()
_FIRST_ROWS = 20
NOT_TEXT = Gold("")  # an object or a truth value, which only a reward of one's own can use


class Field(NamedTuple):
    title: str
    named: list[str]  # by the recipe: these come first, and are used even where they are blank
    usual: list[list[str]]
    read: Callable[[Any, str], Any]  # takes a cell and its column's name; gives something false for a blank

    @property
    def names(self) -> list[str]:
        return [name for rank in (self.named, *self.usual) for name in rank]

    @property
    def sure_names(self) -> list[str]:
        return self.named + self.usual[0]


class Column(NamedTuple):
    field: Field
    values: list[Any]  # one a row
    names: dict[str, int]  # those that gave them, each with its first row
    is_named: bool = False

    def __str__(self) -> str:
        return ", ".join(self.names)


def fields_of(settings: DataSettings) -> list[Field]:
    """The problem, the answer, the demo, the options and the benchmark."""
    problem, answer, demo = (
        [column_name(name) for name in setting.split(",") if name.strip()]
        for setting in (settings.problem_column, settings.answer_column, settings.demo_column)
    )

    def gold(cell: Any, _: str) -> Gold | None:
        try:
            found = read_gold(cell) if settings.clean_answers else read_gold_as_written(cell)
        except InputError:
            return NOT_TEXT
        return found if found.answer else None

    def benchmark(cell: Any, _: str) -> str:
        return sys.intern(str(cell).strip()) if type(cell) in (str, int) else ""

    def without(ranks: list[list[str]], taken: list[str]) -> list[list[str]]:
        """A column that the recipe names for one field is not guessed for another, but a dialogue has two."""
        return [[name for name in rank if name not in taken or name in DIALOGUES] for rank in ranks]

    return [
        Field("problem", problem, _PROBLEM, partial(problem_text, keep_system=settings.keep_system_messages)),
        Field("answer", answer, without(_ANSWER, problem), gold),
        Field(
            "demo",
            demo,
            without(_DEMO, problem + answer),
            partial(demo_text, sure=demo + _DEMO[0]),
        ),
        Field("options", [], [["options", "choices", "endings"]], lambda cell, _: read_options(cell)),
        Field("benchmark", [], [["data_source", "benchmark"]], benchmark),
    ]


class Sheet:
    """A source's rows that are not blank, by number. Only the cells under `wanted` names are kept.

    `prepare` may change a row, and returns why it is left out, or "".
    """

    def __init__(
        self,
        name: str,
        rows: Rows,
        wanted: Callable[[str], bool],
        with_rows: bool,
        prepare: Callable[[Row], str],
    ) -> None:
        self.name, self.separator = name, ""  # only CSV has a separator
        self.rows: dict[int, Row] = {}
        self.headings: dict[str, str] = {}  # all of them, in order, each with its spelling
        self.first_rows: list[Row] = []  # with every cell
        self.whole: list[bytes] = []  # `with_rows`: each as written, pickled to be small
        self.left_out = Counter[str]()
        self.digest = hashlib.sha256()  # of the cells as they are written, whatever is made of them
        for number, cells in rows:
            if all(is_missing(cell) or cell == "" for cell in cells.values()):
                continue
            self.separator = cells.separator if isinstance(cells, TableRow) else ""
            self.digest.update(ascii(cells).encode())
            row = {column_name(heading): cell for heading, cell in cells.items()}
            if not row.keys() <= self.headings.keys():
                self.headings |= {column_name(heading): heading.strip() for heading in cells}
            gather_options(row)
            if reason := prepare(row):
                self.left_out[reason] += 1
                continue
            if with_rows:
                self.whole.append(pickle.dumps(dict(cells)))
            self.first_rows += [row] * (len(self.rows) < _FIRST_ROWS)
            self.rows[number] = {key: as_typed(cell) if wanted(key) else None for key, cell in row.items()}
        self._keys = set[str]().union(*self.rows.values())

    def has(self, name: str) -> bool:
        return any(cell_under(row, name) is not _ABSENT for row in self.rows.values())

    def column(self, field: Field) -> Column:
        """From the best rank that any row fills: a few traces under "demo" are not padded with "solution"."""
        for rank in (field.named, *field.usual):
            names = [name for name in rank if {name, name.partition(".")[0]} & self._keys]
            column = Column(field, [], {}, is_named=rank is field.named)
            for number, row in self.rows.items() if names else ():
                try:
                    name, value = self._value(row, field, names)
                except InputError as error:
                    raise bad_row(self.name, number, error) from None
                column.values.append(value)
                if value or (name and column.is_named):
                    column.names.setdefault(name, number)
            if column.names:
                return column
        return Column(field, [None] * len(self.rows), {})

    def rivals(self, chosen: Column) -> list[str]:
        """Usual names that were passed over, though they say something else in the first row."""
        row, values = next(iter(self.rows.values())), {}
        for name in filter(row.__contains__, () if chosen.is_named else chosen.field.names):
            with suppress(InputError):
                values[name] = self._value(row, chosen.field, [name])[1]
        used = [values.get(name) for name in chosen.names]
        return [name for name, value in values.items() if value and value not in [*used, NOT_TEXT]]

    def _value(self, row: Row, field: Field, names: Sequence[str]) -> tuple[str, Any]:
        """With the name that it is under, or "" if the row has none of them."""
        found, value = "", None
        for name in names:
            if (cell := cell_under(row, name)) is _ABSENT:
                continue
            found = found or name
            if is_missing(cell):
                continue
            new = field.read(table_cell(cell) if self.separator and isinstance(cell, str) else cell, name)
            if new and not value:
                found, value = name, new
            elif new and new != value:
                cause = f"{found} and {name} differ, and either may be the {field.title}"
                both = ", or data.problem_format to use both" * (field.title == "problem")
                raise InputError(f"{cause}: set data.{field.title}_column{both}")
            if name in field.named or name not in _MUST_AGREE:
                break
        return found, value


def cell_under(row: Row, name: str, absent: Any = _ABSENT) -> Any:
    """A dot in the name leads into an object, as in extra_info.answer."""
    if name in row or "." not in name:
        return row.get(name, absent)
    outer, _, inner = name.partition(".")
    if not isinstance(cell := row.get(outer), dict):
        return absent
    return cell_under({column_name(str(key)): value for key, value in cell.items()}, inner, absent)
