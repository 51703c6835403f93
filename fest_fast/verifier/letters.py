"""Reads the option that a response to a multiple-choice problem picks."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from ..labels import option_key, split_label, undressed
from .answers import Commitment

_OR = r"(?:[,/&、或和]|(?i:or|and)\b)"
_SECOND_LETTER = re.compile(rf"[).]?(?: ?{_OR})+ ?(?i:option )?\(?(?:[B-HJ-Z](?![\w'])|[AI](?![\w']| [a-z]))")
_OPTION_WORD = re.compile(r"(?i:(?:the )?(?:option|choice|letter) |选项?)")
_BEFORE_A_PICK = (
    r"(?i:\b(?:I|we)(?:'ll|'d| will| would| must)? (?:choose|pick|select|go with|go for|say)|"
    r"\b(?:I'm|I am) going with|\bmy (?:choice|pick) is|\bit(?:'s| is| must be)|"
    r"\b(?:matches|corresponds to|which is|that is|that's)(?= option| choice))|"
    r"(?i:\b(?:so|thus|hence|therefore)),?(?= \(?[A-Z]\)?\.?$)|(?<!不)选择?"
)
_A_CLAUSES_START = r"(?:(?<![\w,] )(?<![\w(])|(?i:\b(?:so|thus|hence|therefore|think|believe),? ))"
_IS_CORRECT = r"((?i:option |choice )?\(?[A-Z]\)?) is (?:the )?(?:correct|right|best|answer)\b"
_CHOOSES = re.compile(
    rf"(?:{_BEFORE_A_PICK})[ :]{{0,2}}(?=(.{{0,500}}))|{_A_CLAUSES_START}{_IS_CORRECT}", re.MULTILINE
)
_IN_PROSE = re.compile(
    r"[(\[] ?([A-Za-z]) ?[)\]]|([B-HJ-Z])(?![\w'])|([a-z])\.?$"
    r"|([AI])(?![\w']| (?!because|since|or\b|and\b)[a-z])"  # "A" and "I" are also words
)
_ANOTHER_OPTION = re.compile(
    r"(?<![^\s,;])(?:\([A-Z]\)|[A-Z][.)](?!\S))|^(?:(?:[,/&] ?|or |and )\(?[A-Z]\b|[A-Z]$)"
)
_TAKEN_BACK = re.compile(
    r"\W*+(?:(?:is )?(?:wrong|incorrect|not correct)\W*$|"
    r"(?:(?:or|and|no|maybe|perhaps|possibly|option)\W++)*+(?P<letter>[A-Z])(?:$|[).:,](?! [a-z]))|"
    r"or (?P<text>.+))"
)
_LAST_CHARACTERS = 2000  # of a response that marks no answer


def picks_the_gold(found: Commitment, gold: str, options: Sequence[str]) -> bool | None:
    """None if the gold is an option's text and the response names none: it may equal it as mathematics."""
    letter, right = chosen_letter(found, options), _option(gold, options)
    is_listed = letter in list(ascii_uppercase[: len(options)])
    return letter == right if right and (is_listed or split_label(gold) == (right, "")) else None


def chosen_letter(found: Commitment, options: Sequence[str] = ()) -> str | None:
    """`options` has the `option_key` of each. Two letters that are offered together pick none."""
    if not found.is_marked:
        return _unmarked(found, options)
    letters = [
        _option(value, options) if found.form == "box" else _stated(value, phrase, found.form, options)
        for value, phrase in zip(found.offers, found.phrases, strict=True)
    ]
    return letters[-1] if set(letters) <= {letters[-1], None} else None


def _stated(value: str, phrase: str, form: str, options: Sequence[str]) -> str | None:
    if form == "tag":
        return _option(phrase, options) or (_in_prose(value, options) if value != phrase else None)
    has_a_letter = _IN_PROSE.match(_unnamed(undressed(phrase)))
    return _in_prose(phrase, options) or (None if has_a_letter else _named(value, options))


def _unmarked(found: Commitment, options: Sequence[str]) -> str | None:
    """As people write it: "I choose B", "B is correct", a last line "B", or "... so it costs 7."."""
    text = undressed(found.said[-_LAST_CHARACTERS:])
    picks = ("".join(groups) for groups in _CHOOSES.findall(text))
    if letters := [_in_prose(pick, options) for pick in picks if _IN_PROSE.match(_unnamed(pick))]:
        is_hedged = len(set(letters)) > 1 and not re.search(r"(?i)\b(?:no|wait|actually|instead)\b", text)
        return None if is_hedged else letters[-1]
    *above, last = [line for line in text.splitlines() if line.strip()] or [""]
    if not found.form or (above and split_label(above[-1])[0]):  # unfinished, or a list of the options
        return None if above else _option(last, options)
    return _option(last, options) or (_named(found.offers[0], options) if len(found.offers) == 1 else None)


def _unnamed(line: str) -> str:
    """Without the "option" before a letter."""
    line = line.lstrip('*" ')
    return line[word.end() :] if (word := _OPTION_WORD.match(line)) else line


def _in_prose(line: str, options: Sequence[str]) -> str | None:
    line = _unnamed(undressed(line))
    if _letters_of(line, options) and (letter := _option(line, options)):
        return letter
    if not (found := _IN_PROSE.match(line)):
        return None
    letter, rest = "".join(found.groups("")).upper(), line[found.end() :]
    return None if _SECOND_LETTER.match(rest) or _is_taken_back(letter, rest, options) else letter


def _named(text: str, options: Sequence[str]) -> str | None:
    letters = _letters_of(text, options)
    return letters[0] if len(letters) == 1 else None


def _option(text: str, options: Sequence[str]) -> str | None:
    """A letter, an option's own text, or both if they do not disagree."""
    letter, rest = split_label(re.sub(r"^\s*\{([^{}]*)\}", r"\1", text).strip("* "))
    named, whole = (_letters_of(part, options) for part in (rest, text))
    if not letter or (whole and (rest or text.islower())):  # "E. coli" or "a" may be the text of option B
        return whole[0] if len(whole) == 1 else None
    if named:
        return letter if letter in named else None
    is_lettered = not rest or re.match(rf"[^a-z]*{letter}|(?i:option|choice)", undressed(text))
    is_alone = not (_ANOTHER_OPTION.search(rest) or _is_taken_back(letter, rest, options))
    return letter if is_lettered and is_alone else None


def _is_taken_back(letter: str, rest: str, options: Sequence[str]) -> bool:
    """Whether what follows a letter, and any text of its own, is another option or a denial."""
    rest = rest.lstrip(").: ")
    if named := _letters_of(rest, options):
        return letter not in named
    own, key = dict(zip(ascii_uppercase, options, strict=False)).get(letter, ""), option_key(rest)
    if own and key.startswith(own):
        rest = re.sub(rf"^(?:\s*\S){{{len(own.replace(' ', ''))}}}", "", rest)
    if not (found := _TAKEN_BACK.match(rest)):
        return False
    return bool(_letters_of(found["text"], options)) if found["text"] else found["letter"] != letter


def _letters_of(text: str, options: Sequence[str]) -> list[str]:
    key = option_key(text)
    return [letter for letter, own in zip(ascii_uppercase, options, strict=False) if key and own == key]
