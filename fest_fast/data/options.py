"""Multiple choice: lists a question's options, and finds the letter that its gold means."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from ..labels import LABEL, option_key, split_label, undressed
from .cells import is_missing, written_list
from .golds import read_gold
from .rows import Row

Options = tuple[str, ...]
_REQUEST = r"Put the letter of the right option in \boxed{}."
_REQUEST_FOR_SEVERAL = r"Put the letters of all the right options in \boxed{}."
_LETTER = re.compile(r"(?:\\text(?:bf)?\{)?\(?([A-Za-z])[).]?\}?")
_OWN_LETTER = re.compile(r"\(?([A-Za-z])[).:]\s*(?=\S)")
_SECOND_LABEL = re.compile(r"[Bb\uff22](?:(?<![A-Za-z].)[ *}]*[).:\]、\uff09\uff0e\uff1a]|(?<=\nB) - )")
_LABELS = [
    re.compile(rf"(?m)^[ -]*(?:{LABEL}|([A-Z]) - (?!.*=))"),
    re.compile(rf"(?<![A-Za-z\d\\(^_/+=-]){LABEL}"),
]
_ANSWER_IS = re.compile(r"^(?:the )?(?:correct )?answer(?: is:?|:)\s*", re.IGNORECASE)
_COLUMNS = [list(ascii_lowercase)] + [
    [f"{prefix}{label}" for label in labels]
    for prefix in ("option_", "option", "choice_", "choice", "op")
    for labels in (ascii_lowercase, range(26), range(1, 27))
]
_SEVERAL_LETTERS = re.compile(r"[A-Z](?:(?:, ?| )?[A-Z])+")


def gather_options(row: Row) -> None:
    """A table has a column for each option: A, B, ... or option_a, option_b, ..."""
    for names in _COLUMNS:
        if names[0] in row and (names[0] != "a" or re.fullmatch(r"\s*[A-Za-z]\s*", str(row.get("answer")))):
            row.setdefault("options", [row[name] for name in takewhile(row.__contains__, names)])


def read_options(value: Any) -> Options:
    """Empty unless the cell is 2 to 26 pieces of text: a column of this name may hold anything."""
    value = written_list(value)
    if isinstance(value, str):
        return options_in(value)
    if isinstance(value, list):
        value = [item.get("text") or item if isinstance(item, dict) else item for item in value]
    if isinstance(value, dict) and "text" in value:  # ARC's, beside their "label"
        value = value["text"]
    elif (
        isinstance(value, dict) and "".join(sorted(map(str, value))).upper() == ascii_uppercase[: len(value)]
    ):
        value = [value[letter] for letter in sorted(value)]
    if not isinstance(value, list):
        return ()
    while value and is_missing(value[-1]):  # padding, up to the longest list
        value = value[:-1]
    if not 2 <= len(value) <= len(ascii_uppercase) or not all(type(v) in (str, int, float) for v in value):
        return ()
    options = tuple(str(option).strip().encode(errors="replace").decode() for option in value)
    letters = [found for option in options if (found := _OWN_LETTER.match(option))]
    if "".join(found[1] for found in letters).upper() == ascii_uppercase[: len(options)]:
        return tuple(found.string[found.end() :] for found in letters)
    return options


def options_in(problem: str) -> Options:
    """The longest lettered list, unless another follows it: a question may be about a list of its own."""
    if not _SECOND_LABEL.search(problem):
        return ()
    text = undressed(problem)
    first, end = _longest_list(text)
    later, _ = _longest_list(text[end:]) if first else ((), 0)
    return later if later and all(option not in ("", "or", "and") for option in later) else first


def _longest_list(text: str) -> tuple[Options, int]:
    """Of labels A, B, ... in one style, best of all at the starts of lines; and where its last line ends."""
    best = list[re.Match[str]]()
    for pattern in _LABELS:
        runs: dict[tuple[int, str], list[re.Match[str]]] = {}  # by the letter and the style that they await
        longest: list[re.Match[str]] = []
        for label in pattern.finditer(text):
            letter, style = label[label.lastindex or 0], "(" if label[1] else label[0][-1]
            if (run := [] if letter in "Aa" else runs.pop((ord(letter), style), None)) is not None:
                runs[ord(letter) + 1, style] = run = [*run, label]
                longest = max(run, longest, key=len)
        best = max(best, longest, key=len)
    if len(best) < 2:
        return (), 0
    last, _, rest = text[best[-1].end() :].lstrip().partition("\n")
    options = [*(text[label.end() : after.start()] for label, after in pairwise(best)), last.rstrip()]
    return tuple(option.strip(" \n,;") for option in options), len(text) - len(rest)


def letter_among(gold: str, options: Options) -> str:
    """The letter of a gold such as "(c)" or "C. 7", unless its text is not that option's; else ""."""
    letter, text = split_label(_ANSWER_IS.sub("", gold))
    listed = dict(zip(ascii_uppercase, map(option_key, options), strict=False))
    is_a_variable = gold.islower() and gold in listed.values()
    fits = letter in listed and listed[letter].startswith(option_key(text))
    return letter if fits and not is_a_variable else ""


def with_options(problem: str, options: Options, several: bool = False) -> str:
    request = _REQUEST_FOR_SEVERAL if several else _REQUEST
    if _are_listed(options, problem):
        return f"{problem.rstrip()}\n\n{request}"
    listed = "\n".join(
        f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False)
    )
    return f"{problem.rstrip()}\n\n{listed}\n\n{request}"


def _are_listed(options: Options, problem: str) -> bool:
    wanted = list(map(option_key, options))
    return any(
        len(shown) == len(wanted) and all(map(str.startswith, map(option_key, shown), wanted))
        for shown in (options_in(problem), _longest_list(undressed(problem))[0])
    )


def gold_letters(questions: Sequence[tuple[str, Options]]) -> tuple[list[str], str]:
    """Each gold's letters, or "" if it names no option; and how the golds were read, unless as letters.

    A gold of 1 may be an option's text, the first option or the second, so the whole file decides.
    """
    best, best_way = [""] * len(questions), ""
    for way, index_of in _WAYS.items():
        indexes = [(index_of(gold, options), len(options)) for gold, options in questions]
        letters = [ascii_uppercase[index] if 0 <= index < count else "" for index, count in indexes]
        if letters.count("") < best.count(""):
            best, best_way = letters, way
        if all(best):
            break
    each = zip(best, questions, strict=True)
    return [letter or letter_among(*asked) or _several_letters(*asked) for letter, asked in each], best_way


def _several_letters(gold: str, options: Options) -> str:
    letters = [letter for letter in gold if letter not in ", "]
    fits = _SEVERAL_LETTERS.fullmatch(gold) and set(letters) <= set(ascii_uppercase[: len(options)])
    return ", ".join(letters) if fits else ""


def _by_letter(gold: str, options: Options) -> int:
    letter = _LETTER.fullmatch(gold)
    return ascii_uppercase.index(letter[1].upper()) if letter else -1


def _by_text(gold: str, options: Options) -> int:
    texts = [read_gold(option).answer for option in options]
    return texts.index(gold) if texts.count(gold) == 1 else _by_letter(gold, options)


def _by_number(gold: str) -> int:
    return int(gold) if gold.isdecimal() and len(gold) <= 2 else -1


_WAYS: dict[str, Callable[[str, Options], int]] = {
    "": _by_letter,
    "the text of an option": _by_text,
    "the number of an option, from 0": lambda gold, _: _by_number(gold),
    "the number of an option, from 1": lambda gold, _: _by_number(gold) - 1,
}
