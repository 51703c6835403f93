"""Cleans a gold answer into what the verifier reads rightly between two dollar signs."""

import json
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import InputError
from ..verifier.answers import listed_boxes
from .cells import is_missing, written_texts

_DELIMITER = re.compile(r"(?<!\\)(?:\$|\\[()\[\]])")
_BETWEEN_FORMULAS = re.compile(r"(?<!\\)\$\s*+(?:,\s*+(?:and|or)?|;|and|or)\s*+\$|,\s*+\$")
_HAS_MORE_THAN_FORMULAS = re.compile(r"(?<!\\)\$\s*+;\s*+\$|\n.*+\Z(?<![$\]}])")  # blanks in order, or prose
_THOUSANDS = r",\\!\s?|,|\{,\}|\\,|[ \xa0\u2009\u202f]"
_NUMBER = re.compile(
    rf"(?P<sign>-?)(?:\\\$\s?)?(?P<whole>[1-9]\d{{0,2}}(?:(?:{_THOUSANDS})\d{{3}})++|\d++)(?P<part>\.\d*+)?"
    r"(?P<unit>\s?\\?%|\s?\\text\{[^{}]*\}| [A-Za-z]{2,})?",
    re.ASCII,
)
_SCIENTIFIC = re.compile(r"[+-]?(?:\d++(?:\.\d*+)?|\.\d++)e[+-]?\d++")
_TIMES_EULER = re.compile(r"(-?(?:[2-9]|[1-9]\d)e)([+-])([1-9])")
# Minerva has Python among its golds: np.arcsin(10/13) and -1./3.
_NUMPY = re.compile(r"\bnp\.(?=(?:arc)?(?:sin|cos|tan)\(|exp\(|pi\b)")
_FLOAT_DIVISION = re.compile(r"-?\d++\./\d++")
# What JSON makes of \boxed and \frac when the backslash is not doubled.
_SWALLOWED_BACKSLASH = re.compile("[\b\f](?=[a-z])")
_AFTER_HASHES = re.compile(r"(?<!\S)####[ \t]*+(.*+)\Z")
_WITH_COMMAS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")
_PLAIN_SCIENTIFIC = re.compile(r"-?\d++(\.\d++)?e[+-]?\d++")
_WORDS_OF_A_SOLUTION = 5  # "The final answer is" has fewer


class Gold(NamedTuple):
    answer: str
    solution: str = ""  # the cell itself, if it works the answer out
    full_answer: str = ""  # where `answer`, which math-verify can read, does not say it all


def read_gold(value: Any) -> Gold:
    if isinstance(value, dict) and "ground_truth" in value:
        value = value["ground_truth"]
    items = written_texts(value.strip()) if isinstance(value, str) else value
    if not isinstance(items, list):
        return _single(value)
    parts = [answer for item in items if (answer := _single(item).answer)]
    answer = ", ".join(parts)
    if any(isinstance(item, str) for item in items):  # the parts in any order, or spellings of one answer
        return Gold(answer, full_answer=parts[0] if len(parts) > len(set(parts)) == 1 else "")
    return Gold(answer, full_answer="; ".join(parts) if len(parts) > 1 else "")


def read_gold_as_written(value: Any) -> Gold:
    """But for GSM8K's form, and 3E8 for 3e8: reward functions that users have written rely on those two."""
    cell = value.get("ground_truth", value) if isinstance(value, dict) else value
    if any(isinstance(item, dict | list | bool) for item in (cell if isinstance(cell, list) else [cell])):
        return Gold(json.dumps(cell, ensure_ascii=False, default=str))
    if not isinstance(cell, str):
        return read_gold(value)
    text = cell.strip()
    if not (marked := _AFTER_HASHES.search(text)):
        return Gold(text.upper() if _PLAIN_SCIENTIFIC.fullmatch(text) else text)
    answer = marked[1].replace(",", "") if _WITH_COMMAS.fullmatch(marked[1]) else marked[1]
    return Gold(answer, text if marked.start() else "")


def gold_in_solution(solution: str) -> str:
    """What follows #### on the last line, or else is in the last box; "" if there is neither."""
    return _marked(solution.strip()) or ""


def _single(value: Any) -> Gold:
    if is_missing(value):
        return Gold("")
    if type(value) in (int, float, Decimal):
        return Gold(_number(format(Decimal(str(value)), "f")))
    if not isinstance(value, str):
        raise InputError(f"the answer must be text or a number, not {type(value).__name__}")
    text = _SWALLOWED_BACKSLASH.sub(lambda found: r"\b" if found[0] == "\b" else r"\f", value).strip()
    if (answer := _marked(text)) is None:
        answer = _formulas(text)
        return Gold(
            answer, full_answer=text if answer != text and _HAS_MORE_THAN_FORMULAS.search(text) else ""
        )
    is_worked = text.rfind("####") > 0 or len(text.split()) - len(answer.split()) >= _WORDS_OF_A_SOLUTION
    return Gold(answer, text if is_worked else "")


def _marked(text: str) -> str | None:
    _, mark, after = text.rpartition("\n")[2].rpartition("####")
    if boxes := listed_boxes(after if mark else text):
        return ", ".join(answer for box in boxes if (answer := _formulas(box.strip(), is_latex=True)))
    return _formulas(after.strip()) if mark else None


@lru_cache(4096)  # a few golds are most of a file's
def _formulas(text: str, is_latex: bool = False) -> str:
    """Without delimiters. Parts are joined with a space after the comma, or $69$,$840$ would be 69840."""
    if not _DELIMITER.search(text):
        return _formula(text, is_latex)
    if text.endswith(("$.", r"\).", r"\].")):
        text = text[:-1]
    parts = (_DELIMITER.sub("", part) for part in _BETWEEN_FORMULAS.split(text))
    return ", ".join(answer for part in parts if (answer := _formula(part, is_latex=True)))


def _formula(text: str, is_latex: bool) -> str:
    if is_latex or "\\" in text:  # math-verify reads no formula across a line break
        text = " ".join(text.split())
    if is_latex and (euler := _TIMES_EULER.fullmatch(text)):
        return " ".join(euler.groups())
    if _SCIENTIFIC.fullmatch(text):  # math-verify reads 3e8 as 3 * e * 8, and 3E8 rightly
        return text.upper()
    if _FLOAT_DIVISION.fullmatch(text):
        return text.replace(".", "")
    return _number(_NUMPY.sub(r"\\", text))


def _number(text: str) -> str:
    """In its plainest spelling, if it is one."""
    if not (number := _NUMBER.fullmatch(text.replace("\N{MINUS SIGN}", "-"))):
        return text
    whole, part = re.sub(_THOUSANDS, "", number["whole"]), number["part"] or ""
    if len(whole) <= 3:  # AIME pads to three digits; a longer string of them may mean its zeros
        whole = str(int(whole))
    return number["sign"] + whole + (part if part.strip(".0") else "") + (number["unit"] or "")
