"""The rows of JSON Lines or JSON, read a piece at a time so that an array of any size will do."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TextIO

from ..errors import InputError, first_line
from .rows import MAX_ROW, TOO_LARGE, Row, Rows, bad_row, column_name

_PIECE = 2**18  # characters
_ARRAY = re.compile(r"[\s\ufeff]*\[")
_BETWEEN_ROWS = re.compile(r"[\s\ufeff,]+")  # files joined by `cat` have a BOM at each join
_DECODER = json.JSONDecoder()


def json_rows(text: TextIO, name: str, headings: Sequence[str]) -> Rows:
    rows = _objects(text, name)
    first = list(islice(rows, 2))
    if len(first) == 1 and headings and (inner := _wrapped(first[0][1], name, headings)):
        return enumerate(inner, 1)
    return chain(first, rows)


def _objects(text: TextIO, name: str) -> Rows:
    """The items of an array, each with its place; or objects one after another, each with its line."""
    held = text.read(_PIECE)
    array = _ARRAY.match(held)
    with suppress(ValueError, RecursionError):  # each line may be a bare chat
        if array and _is_message(_DECODER.raw_decode(held[array.end() :].lstrip())[0]):
            array = None
    end = array.end() if array else 0
    line, place = 1 + held.count("\n", 0, end), 1
    while True:
        start = gap.end() if (gap := _BETWEEN_ROWS.match(held, end)) else end
        line += held.count("\n", end, start)
        number = place if array else line
        try:
            row, end = _DECODER.raw_decode(held, start)
        except json.JSONDecodeError as error:  # as it is when the piece ends in the middle of a row
            held, end = held[start:], 0
            if len(held) <= MAX_ROW and (more := text.read(max(len(held), _PIECE))):
                held += more
                continue
            if held.rstrip() == ("]" if array else ""):
                return
            raise bad_row(name, number, _cause(error, start, line)) from None
        except (ValueError, RecursionError) as error:
            raise bad_row(name, number, f"expected JSON Lines or JSON ({first_line(error)})") from None
        row = {"messages": row} if isinstance(row, list) and any(map(_is_message, row)) else row
        if not isinstance(row, dict) or end - start > MAX_ROW:
            raise bad_row(name, number, TOO_LARGE if isinstance(row, dict) else "a row must be a JSON object")
        yield number, row
        line, place = line + held.count("\n", start, end), place + 1


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() - {"name"} in ({"role", "content"}, {"from", "value"})


def _cause(error: json.JSONDecodeError, start: int, line: int) -> str:
    """For the row that begins at `start`, on that `line`."""
    found = error.doc[error.pos : error.pos + 20]
    ran_out = len(found) < 20 or error.msg.startswith("Unterminated")  # which is placed at the string's start
    if ran_out and len(error.doc) - start > MAX_ROW:
        return f"{TOO_LARGE}; if it wraps all the rows, save them as an array or as JSON Lines"
    line += error.doc.count("\n", start, error.pos)
    if error.pos == start and found.startswith("]"):
        return f"there is more after the JSON array ends, on line {line}"
    where = repr(found.splitlines()[0]) if found else "the end of the file"
    hint = "; write each of LaTeX's backslashes twice" if "escape" in error.msg else ""
    return f"expected JSON Lines or JSON ({error.msg.removesuffix(' at')}, on line {line}, at {where}){hint}"


def _wrapped(whole: Row, name: str, headings: Sequence[str]) -> list[Row]:
    """The rows inside a file's only object, or none if it is a row itself."""
    if known := [value for key, value in whole.items() if column_name(key) in headings]:
        are_columns = all(isinstance(value, dict | list) and not _are_objects(value) for value in known)
        return _from_columns(whole) if are_columns else []
    lists = [key for key, value in whole.items() if _are_objects(value)]
    if len(lists) > 1:
        raise InputError(f"{name} has rows under each of {', '.join(lists)}: save the ones you want alone")
    rows = whole[lists[0]] if lists else list(whole.values())  # each may be under its id
    return rows if _are_objects(rows) else []


def _from_columns(whole: Row) -> list[Row]:
    """A list for each column, or pandas' default: for each column, an object by row number."""
    columns = {key: dict(enumerate(x)) if isinstance(x, list) else x for key, x in whole.items()}
    first = next(iter(columns.values()))
    aligned = all(isinstance(column, dict) and column.keys() == first.keys() for column in columns.values())
    if not (aligned and all(str(index).isdigit() for index in first)):
        return []
    return [{key: column[index] for key, column in columns.items()} for index in first]


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)
