"""Respells Unicode and plain-text mathematics as LaTeX, alike for a response, a gold and a problem."""

# ruff: noqa: RUF001, RUF003

import re
import unicodedata
from collections.abc import Callable
from itertools import pairwise

_SYMBOLS = str.maketrans(
    dict.fromkeys("−‐‑﹣", "-")
    | dict.fromkeys("\u200b\u2060\ufeff。", "")
    | {"⁄": "/", "∕": "/", "∶": ":", "、": ", ", "∗": "*", "′": "'", "℃": "°C", "º": "°"}
    | {
        symbol: rf"\{name} "
        for name, symbols in {
            "times": "×✕", "cdot": "·⋅∙", "div": "÷", "pm": "±", "mp": "∓", "le": "≤⩽≦", "ge": "≥⩾≧",
            "ne": "≠", "infty": "∞", "cup": "∪", "cap": "∩", "in": "∈", "emptyset": "∅", "lfloor": "⌊",
            "rfloor": "⌋", "lceil": "⌈", "rceil": "⌉", "pi": "π", "alpha": "α", "beta": "β", "gamma": "γ",
            "delta": "δ", "theta": "θ", "lambda": "λ", "mu": "μ", "rho": "ρ", "sigma": "σ", "tau": "τ",
            "phi": "φϕ", "omega": "ω", "hbar": "ℏ",
        }.items()
        for symbol in symbols
    }
)  # fmt: skip
_ROOTS = {"√": "", "∛": "[3]", "∜": "[4]"}
_ROOT = re.compile(
    r"(?:([√∛∜])|\\?(?<![a-zA-Z])sqrt(\[\w\])?(?=\s*\())\s*"
    r"(?:\(((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+)\)|(\d++(?:\.\d++)?|[a-zA-Z]|\\pi\b)|(?=\{))"
)
# NFKC alone would make 2³ into 23, and 1½ into 11/2.
_BEFORE_NFKC = {
    re.compile("[⁰¹²³⁴-⁹⁺⁻⁽⁾ⁿⁱˣ]+"): r"^{\g<0>}",
    re.compile("[₀-₉₊₋ₙ]+"): r"_{\g<0>}",
    re.compile("，(?![0０]{3})"): ", ",
    re.compile(r"(?<!\d)–|–(?!\d)|^[—负](?=\d)"): "-",  # 3–5 is a range
}
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_AFTER_NFKC = {
    re.compile(r"\\text\{\s*(?:或者?|或是)\s*\}|或者?"): r" \\text{ or } ",
    re.compile(r"\\text\{\s*[和与]\s*\}|(?<=[\d)}])\s*[和与]\s*(?=[-\d(\\])"): ", ",
    re.compile(r"\s*°"): r"^{\\circ}",
    re.compile(r"(\d+)分之(\d+)"): r"\\frac{\2}{\1}",
    re.compile(r"(?<=\d)\s*‰"): r" \\times 10^{-3}",
    re.compile(r"(?<=\d)\s*百(?=[元个人]?$)"): r" \\times 10^{2}",
    re.compile(r"(?<=\d)\s*千(?=[元个人]?$)"): r" \\times 10^{3}",
    re.compile(r"(?<=\d)\s*万(?![亿\d])"): r" \\times 10^{4}",
    re.compile(r"(?<=\d)\s*亿(?!\d)"): r" \\times 10^{8}",
}
_MORE_SYMBOLS = {
    "≈": r"\approx",
    "≃": r"\approx",
    "∖": r"\setminus",
    "ℝ": r"\mathbb{R}",
    "ℤ": r"\mathbb{Z}",
    "∀": r"\forall",
    "∠": "",
    "⟨": "(",
    "⟩": ")",
}
_BEYOND_MATH_VERIFY: dict[re.Pattern[str], Callable[[re.Match[str]], str] | str] = {
    re.compile(f"[{''.join(_MORE_SYMBOLS)}]"): lambda found: f" {_MORE_SYMBOLS[found[0]]} ",
    re.compile("[εζηικνξχψΓΔΘΛΣΦΨΩ]"): lambda found: _greek(found[0]),
    re.compile(r"(?<=\d)\s*万(?![亿\d])"): r" \\cdot 10000 ",  # exact, where a power of ten would be rounded
    re.compile(r"(\d)\u0307"): r"\\dot{\1}",
    re.compile("<sup>([^<]{1,40})</sup>"): r"^{\1}",
}
_SCALE_OF_DEGREES = re.compile(r"[°º][CF]\b|[℃℉]")
_VALUE = r"-?(?:\d[\d,./]*+|\\[dt]?frac\{\d+\}\{\d+\})(?: \\times 10\^\{\d\}|\\sqrt\{\d+\}|\\pi\b)?"
_CHINESE_UNIT = (
    "(?:平方|立方)?[千厘毫分微纳]?[米克升瓦秒焦帕]|公[里斤顷]|分钟|小时|[吨斤亩元角分天日周年岁度倍]|"
    "[个人名位只本棵辆张件条支次种页块台头箱袋盒朵根颗瓶份场道层段间组]"
)
# Not m^2 or m/n, which may be algebra.
_UNIT_SYMBOL = r"(?:[cmk]m|ft)\^\{?[23]\}?|km/hr?|(?:[ck]?m|ft)/s(?:\^\{?2\}?)?|[кмс]?м|[км]?г|м?л|руб"
_WITH_UNIT = re.compile(
    rf"[¥€£₹]?\s*+(?P<value>{_VALUE})(?:\s|\\[ ,;])*+"
    rf"(?:\(?(?:{_CHINESE_UNIT})(?:[/每](?:{_CHINESE_UNIT}|时))?\)?|[€£₹]|{_UNIT_SYMBOL}|"
    r"(?P<words>(?<=[ ,;])[a-z][a-z ]*+|\([a-z][a-z /]*+(?:\^\{?[23]\}?)?\)))?\.?",
    re.IGNORECASE,
)
_SHORT_UNITS = {"mm", "cm", "km", "kg", "mg", "ml", "ft", "lb", "lbs", "oz", "mph", "hr", "hrs", "sq", "of"}
_CHANGES_THE_VALUE = re.compile(
    r"(?:hundred|thousand|[a-z]+ill[ij][oa][a-z]+|mill?|millon|millone|mln|bil|grand|dozen|lakh|crore|score|half|"
    r"halve|third|quarter|(?:four|fif|six|eigh|nin|twelf|[a-z]+(?:en|tie))th|eleven|twelve|[a-z]{3,5}teen|"
    r"(?:twen|thir|for|fif|six|seven|eigh|nine)ty|divided|multiplied|doubled|tripled|halved|twice|incorrect|false|"
    r"hundredth|thousandth|percent|squared|cubed|factorial|root|radical|power|plus|minus|over|negative|"
    r"below|above|under|least|most|more|less|fewer|not|and|but|wrong|maybe|mod|base|repeating|recurring|"
    r"(?:arc)?(?:sin|cos|tan|cot)h?|log|exp|sqrt|alpha|beta|gamma|delta|theta|lambda|sigma|omega|phi|rho|tau|"
    r"one|two|three|four|five|six|seven|eight|nine|ten|bce)s?"
)
_LONGEST = 500  # characters: more is prose


def respelled(text: str) -> str:
    for pattern, plain in _BEYOND_MATH_VERIFY.items():
        text = pattern.sub(plain, text)
    return _in_latex(text)


def plain_notation(answer: str) -> str:
    """A gold as math-verify needs it, without a number's unit. If it is that already, it is unchanged."""
    if len(answer) > _LONGEST or (answer.isascii() and answer.isdigit()):
        return answer
    text = _in_latex(_SCALE_OF_DEGREES.sub("°", answer))
    if (found := _WITH_UNIT.fullmatch(text)) and found["value"] != text.removesuffix("."):
        words = re.findall("[a-z]+", (found["words"] or "").lower())
        if len(words) <= 3 and all(map(_is_a_unit, words)):
            return found["value"]
    is_words = not text.isascii() and not any(map(str.isdigit, text))
    return answer if is_words or text == answer else " ".join(text.split())


def _in_latex(text: str) -> str:
    text = text if text.isascii() else _in_ascii(text)
    for _ in range(3 if "sqrt" in text or not text.isascii() else 0):  # roots within roots
        text = _ROOT.sub(_root, text)
    return text


def _in_ascii(text: str) -> str:
    text = _VULGAR_FRACTION.sub(lambda found: rf"\frac{{{_nfkc(found[0]).replace('⁄', '}{')}}}", text)
    for pattern, plain in _BEFORE_NFKC.items():
        text = pattern.sub(plain, text)
    text = _nfkc(text.translate(_SYMBOLS)).translate(_SYMBOLS)
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)  # of any script
    for pattern, plain in _AFTER_NFKC.items():
        text = pattern.sub(plain, text)
    return text.strip()


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return rf"\{name.title() if letter.isupper() else name} "


def _nfkc(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _root(found: re.Match[str]) -> str:
    under = found[3] or found[4]
    return r"\sqrt" + _ROOTS.get(found[1], found[2] or "") + (f"{{{under}}}" if under else "")


def _is_a_unit(word: str) -> bool:
    """Letters with no vowel, or in the alphabet's order, are a product of variables: 2 abc."""
    in_order = all(a < b for a, b in pairwise(word)) and not word.endswith("s")
    is_a_word = len(word) > 2 and re.search("[aeiou]", word) and not in_order
    return word in _SHORT_UNITS or bool(is_a_word and not _CHANGES_THE_VALUE.fullmatch(word))
