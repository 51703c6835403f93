"""What the readers of all formats share: a row, the limit on its size, and how a bad one is named."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..errors import InputError

Row = dict[str, Any]
Rows = Iterator[tuple[int, Row]]
MAX_ROW = 16 * 2**20  # characters of a text file, bytes of parquet: about four million tokens
TOO_LARGE = f"the row is over the limit of {MAX_ROW // 2**20} MiB"


def problems_row(cells: Row) -> Row:
    """For a reward or an environment. An evaluation's line holds the row that its problem came from."""
    return cells["problem_row"] if isinstance(cells.get("problem_row"), dict) else dict(cells)


def bad_row(name: str, number: int, cause: object) -> InputError:
    return InputError(f"{name}, row {number}: {cause}")


@lru_cache(maxsize=1024)
def column_name(heading: str) -> str:
    """The form in which names are compared: "Final Answer " is final_answer."""
    return "_".join(heading.lower().replace("-", " ").split())


def quoted(text: str) -> str:
    """Short enough for a message, and on one line."""
    return repr(text if len(text) <= 80 else text[:80] + "...")
