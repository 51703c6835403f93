"""The rows of CSV or TSV, as spreadsheets and pandas save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, product
from typing import Any, TextIO

from ..errors import InputError
from .rows import MAX_ROW, TOO_LARGE, Row, Rows, bad_row, column_name, quoted

_TITLE_LINES, _LONGEST_HEADER = 50, 2**16
_MISSING = frozenset(["", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL"])
_QUOTING = 'put a cell that has a separator, a quote or a line break in quotes, and write its own " as ""'
_TOTAL = re.compile(r"(?i:(?:grand |sub)?totals?|summe|gesamt|合计|总计)[\W\d]*")  # and then only figures
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_REWRITTEN = re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d|#(?:NAME\?|VALUE!|REF!|DIV/0!|NUM!)")
_AMOUNT = r"\d+(?:\.\d+)?|\d{1,3}(?:,\d{3})+\.\d+"  # not 1,250, since (1,250) is a pair
_ACCOUNTING = re.compile(rf"\(({_AMOUNT})\)|({_AMOUNT})-")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"-?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+")
_DECIMAL_POINT = re.compile(rf"(?!{_THOUSANDS_OR_DECIMALS.pattern}$)-?\d*\.\d+")


class TableRow(dict[str, Any]):
    """Its cells are text or None, and a spreadsheet may have rewritten them."""

    separator: str


def table_rows(text: TextIO, name: str, headings: Sequence[str]) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    lines = _lines(text, name)
    top = list(islice(lines, _TITLE_LINES))
    title_lines, separator = _find_header(top, name, headings)
    records = _records(chain(top[title_lines:], lines), title_lines, separator, name)
    number, header = next(records)
    if twice := [each for each in headings if list(map(column_name, header)).count(each) > 1]:
        raise bad_row(name, number, f"two columns are named {twice[0]}: rename or remove one")
    width = max(index for index, heading in enumerate(header, 1) if heading)
    for number, cells in records:
        # Even an empty cell too many may mean that a separator in the text has shifted the rest.
        if not width <= len(cells) <= len(header) or any(cells[width:]):
            cause = f"the header has {width} cells, and {quoted(separator.join(cells))} has {len(cells)}"
            raise bad_row(name, number, f"{cause}; {_QUOTING}")
        if cells != header:  # as it is where tables were joined by `cat`
            row = TableRow(
                (h, None if x in _MISSING else x) for h, x in zip(header, cells, strict=False) if h
            )
            row.separator = separator
            yield number, row


def is_total(row: Row) -> bool:
    return isinstance(row, TableRow) and bool(_TOTAL.fullmatch(" ".join(filter(None, row.values()))))


def has_decimal_point(cell: object) -> bool:
    return bool(_DECIMAL_POINT.fullmatch(str(cell)))


def require_unchanged(gold: str, may_have_decimal_comma: bool) -> None:
    """Refuses a gold that a spreadsheet has rewritten, since what it was is lost."""
    if _REWRITTEN.fullmatch(gold):
        cause = "looks like a spreadsheet's date or error: format the column as text, and type it again"
    elif found := _ACCOUNTING.fullmatch(gold):
        amount = found[1] or found[2]
        cause = f"may be a spreadsheet's negative: write {quoted('-' + amount)} or {quoted(amount)}"
    elif may_have_decimal_comma and _THOUSANDS_OR_DECIMALS.fullmatch(gold):
        whole = quoted(re.sub("[.,]", "", gold))
        cause = f"may have thousands or decimals: write {whole}, or save with commas and decimal points"
    elif may_have_decimal_comma and _DECIMAL_COMMA.fullmatch(gold):
        decimal, pair = gold.replace(".", "").replace(",", "."), gold.replace(",", ", ")
        cause = f"may be one number or two: write {quoted(decimal)} or {quoted(pair)}"
    else:
        return
    raise InputError(f"the answer {quoted(gold)} {cause}")


def _lines(text: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, MAX_ROW + 1), ""), 1):
        if len(line) > MAX_ROW:
            raise bad_row(name, number, TOO_LARGE)
        yield line.removeprefix("\ufeff")


def _find_header(top: list[str], name: str, headings: Sequence[str]) -> tuple[int, str]:
    """Its index and its separator. A title can have one known name in it, so a line with two comes first."""
    found = []
    for (index, line), separator in product(enumerate(top), ",\t;|"):
        cells = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True), [])
        if known := set(map(column_name, cells)).intersection(headings):
            found.append((len(known) < 2, len(cells) < 2, index, separator))
    if found:
        return min(found)[2:]
    for number, line in enumerate(top, 1):
        if line.strip():
            cause = f"expected JSON, parquet or a table with a header, not {quoted(line.strip())}"
            hint = "if that is the header, set data.problem_column and data.answer_column"
            raise bad_row(name, number, f"{cause}; {hint}")
    raise InputError(f"{name}: the file has no rows" + (f" in its first {len(top)} lines" if top else ""))


def _records(
    lines: Iterator[str], skipped: int, separator: str, name: str
) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the line that it starts on."""
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), skipped + 1
    try:
        for record in reader:
            if sum(map(len, record)) > MAX_ROW:
                raise bad_row(name, number, TOO_LARGE)
            if any(cells := [cell.strip(" \t\xa0") for cell in record]):
                yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise bad_row(name, number, f"{TOO_LARGE}; does it open a quote that is never closed?") from None
        end = skipped + reader.line_num
        cause = "is never closed" if "end of data" in str(error) else f"ends mid-cell on line {end}"
        raise bad_row(name, number, f"a quote opens here and {cause}; {_QUOTING}") from None
