r"""Gives LaTeX back the backslashes that JSON, TOML or Python took for escapes, as in "\boxed"."""

import re
from typing import Any

_LETTERS = {"\b": "b", "\f": "f", "\t": "t", "\n": "n", "\r": "r"}
# No line, indented or not, starts with what is left of these.
_CERTAIN = re.compile(
    r"[\b\f](?=[a-z])|\t(?=(?:ext[a-z]{0,6}|binom)\{|frac[{\d])|(?:"
    r"\t(?=(?:imes|heta|ilde|riangle[a-z]*|herefore|hinspace|extstyle|anh)(?![A-Za-z]))|"
    r"\n(?=(?:abla|otin|subseteq|onumber|oindent|ewline)(?![A-Za-z_]))|"
    r"\r(?=(?:ight(?:arrow|leftharpoons)?|ho|angle|floor|ceil|vert|Vert|brace|brack|m)(?![A-Za-z])))"
)
# But one may start with "eq = ", "u = " or "e) ", so these count only in the middle of a formula.
_LIKELY = re.compile(
    r"\t(?=(?:o|op|an|au|ag|ext|frac)(?![A-Za-z]))|"
    r"\n(?=(?:eq|eg|e|u|i|ot|mid|leq|geq|exists|parallel)(?![A-Za-z.):]))(?!e\^)"
)
_FORMULA = re.compile(r"\$\$.*?\$\$|\\\$|(\$(?! )[^$]{1,200}(?<!\s)\$(?![\w{(]))", re.DOTALL)
_BETWEEN_OPERANDS = re.compile(r"(?<=[\w)}] )(?:\t(?=an[ (]|(?:o|au) )|\n(?=eq? [^\s=+*/]))")
_LOWER_LINE = re.compile("\n[a-z]")
_DEEPEST = 5  # a chat's text is in a part, of a message, of a list


def as_typed(value: Any, depth: int = _DEEPEST) -> Any:
    """Text, or the text in a list or a table. Real line breaks and tabs stay."""
    if type(value) is str:
        if not (
            "\b" in value or "\f" in value or "\t" in value or "\r" in value or _LOWER_LINE.search(value)
        ):
            return value  # most text, and far sooner
        text = _CERTAIN.sub(_escape, value)
        if not _LIKELY.search(text):
            return text
        text = _FORMULA.sub(lambda found: _LIKELY.sub(_escape, found[0]) if found[1] else found[0], text)
        return _BETWEEN_OPERANDS.sub(_escape, text)
    if isinstance(value, list) and depth:
        return [as_typed(item, depth - 1) for item in value]
    if isinstance(value, dict) and depth:
        return {key: as_typed(item, depth - 1) for key, item in value.items()}
    return value


def _escape(found: re.Match[str]) -> str:
    return "\\" + _LETTERS[found[0]]
