"""The two built-in rewards by math-verify itself, for the jobs that the native side is not sure of.

Only workers import this. math-verify's own timeouts are off: they are signals, which cannot interrupt
arithmetic on huge integers. The pool's can.
"""

from typing import Any

import sympy  # type: ignore[import-untyped]
from latex2sympy2_extended.logic import And  # type: ignore[import-untyped]
from latex2sympy2_extended.sets import FiniteSet  # type: ignore[import-untyped]
from math_verify import LatexExtractionConfig, parse, verify

_BOX_ONLY = [LatexExtractionConfig(try_extract_without_anchor=False, boxed_match_priority=0)]


def grade(response: str, answer: str) -> bool:
    return verify(_gold(answer), parse(response, parsing_timeout=None), timeout_seconds=None)


def grade_strictly(box: str, answer: str) -> bool:
    """`box` is the response's last complete box. It is read as a whole or not at all."""
    given = parse(box, _BOX_ONLY, extraction_mode="first_match", parsing_timeout=None)
    gold, given = ([_with_exact_numbers(reading) for reading in side] for side in (_gold(answer), given))
    return verify(gold, given, timeout_seconds=None)


def _gold(answer: str) -> list[Any]:
    return parse(f"${answer}$", parsing_timeout=None)


def _with_exact_numbers(value: Any) -> Any:
    """Makes each decimal and each rational part one fraction, which math-verify compares exactly."""
    if isinstance(value, sympy.Float):
        return sympy.Rational(str(value))
    if isinstance(value, sympy.MatrixBase):
        return value.applyfunc(_with_exact_numbers)
    if isinstance(value, sympy.UnevaluatedExpr) or not getattr(value, "args", None):
        return value
    if isinstance(value, FiniteSet | And):  # these two remember the order in which they were written
        return value.func(*map(_with_exact_numbers, getattr(value, "_unsorted_args", value.args)))
    args = tuple(map(_with_exact_numbers, value.args))
    if args != value.args:
        lazy = isinstance(value, sympy.Add | sympy.Mul | sympy.Pow | sympy.Rel | sympy.Union)
        value = value.func(*args, evaluate=False) if lazy else value.func(*args)
    is_percentage = value.is_Mul and len(args) == 2 and isinstance(args[1], sympy.UnevaluatedExpr)
    if isinstance(value, sympy.Expr) and not value.free_symbols and not is_percentage:
        number = value.doit()
        if isinstance(number, sympy.Rational):
            return number
    return value
