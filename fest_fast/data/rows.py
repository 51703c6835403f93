"""What the readers of all formats share: a row, the limit on its size, and how a bad one is named."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..errors import InputError

Row = dict[str, Any]
Rows = Iterator[tuple[int, Row]]
MAX_ROW = 16 * 2**20  # characters of a text file, bytes of parquet: about four million tokens
TOO_LARGE = f"the row is over the limit of {MAX_ROW // 2**20} MiB"


def is_an_evaluations(cells: Row) -> bool:
    return "problem_id" in cells and "decided_by" in cells


class OwnRows:
    """What a reward or an environment gets. An evaluation has that in each problem's first line."""

    def __init__(self) -> None:
        self._by_problem: dict[str, Row] = {}
        self.lacking = 0

    def of(self, cells: Row) -> Row:
        if not is_an_evaluations(cells):
            return dict(cells)
        problem = str([cells.get("benchmark"), cells["problem_id"]])
        if isinstance(row := cells.get("problem_row"), dict):
            self._by_problem[problem] = row
        self.lacking += problem not in self._by_problem
        return self._by_problem.get(problem, dict(cells))


def require_rows(name: str, lacking: int) -> None:
    if lacking:
        raise InputError(
            f"{name}: {lacking:,} of an evaluation's lines have no problem_row, which the reward or the "
            "environment reads: evaluate with those on rows that JSON can hold, and keep each problem's "
            "first line"
        )


def bad_row(name: str, number: int, cause: object) -> InputError:
    return InputError(f"{name}, row {number}: {cause}")


@lru_cache(maxsize=1024)
def column_name(heading: str) -> str:
    """The form in which names are compared: "Final Answer " is final_answer."""
    return "_".join(heading.lower().replace("-", " ").split())


def quoted(text: str) -> str:
    """Short enough for a message, and on one line."""
    return repr(text if len(text) <= 80 else text[:80] + "...")
