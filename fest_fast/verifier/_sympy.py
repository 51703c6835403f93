"""SymPy behind "math", for constants that floating point cannot tell apart. Only workers import this.

The native side still reads and compares, so both paths follow one set of rules.
"""

import json
from collections.abc import Callable
from typing import Any

import sympy  # type: ignore[import-untyped]

from .answers import native

_DIGITS, _NEGLIGIBLE = (200, 500), sympy.Rational(1, 10**100)
_SAME_NAMES = ("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "ln", "floor", "gcd", "lcm")
_BUILDERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(sympy, name) for name in _SAME_NAMES},
    **{f"arc{name}": getattr(sympy, f"a{name}") for name in ("sin", "cos", "tan", "cot")},
    "number": sympy.Rational,
    "infinity": lambda sign: int(sign) * sympy.oo,
    "constant": {"pi": sympy.pi, "e": sympy.E, "i": sympy.I}.get,
    "symbol": sympy.Symbol,
    "add": sympy.Add,
    "multiply": sympy.Mul,
    "power": sympy.Pow,
    "abs": sympy.Abs,
    "ceil": sympy.ceiling,
    "factorial": sympy.factorial,
    "factorial2": sympy.factorial2,
    "binom": sympy.binomial,
    "mod": sympy.Mod,
    "max": sympy.Max,
    "min": sympy.Min,
    "sum": lambda body, *limits: sympy.summation(body, limits),
    "prod": lambda body, *limits: sympy.product(body, limits),
    "int": lambda body, *limits: sympy.integrate(body, limits),
    "lim": sympy.limit,
}


def grade_claim(claim: str, _: str) -> bool:
    verdict = native().judge_with(_are_equal, tuple(json.loads(claim)))
    if isinstance(verdict, str):
        raise OverflowError(verdict)
    return verdict


def _are_equal(left: str, right: str) -> bool:
    try:
        gold, given = (_built(json.loads(tree)) for tree in (left, right))
        difference = gold - given
        if difference.is_Rational or difference.is_finite is False or difference is sympy.nan:
            return bool(gold == given and gold not in (sympy.nan, sympy.zoo))
        # What is left of a true zero is rounding, which shrinks with the precision. It must also be far below
        # the gold, or a response could drown any gold in rounding of its own.
        coarse, fine = (abs(difference.evalf(digits, maxn=2 * digits)) for digits in _DIGITS)
        return bool(fine <= coarse * _NEGLIGIBLE and fine <= (abs(gold.evalf()) or 1) * _NEGLIGIBLE)
    except (ArithmeticError, NotImplementedError, TypeError, ValueError, sympy.PolynomialError):
        return False  # it has no value


def _built(tree: Any) -> Any:
    return tree if isinstance(tree, str) else _BUILDERS[tree[0]](*map(_built, tree[1:]))
