"""SymPy behind "math", for constants that floating point cannot tell apart. Only workers import this.

The native side still reads and compares, so both paths follow one set of rules.
"""

import json
from collections.abc import Callable
from typing import Any

import sympy  # type: ignore[import-untyped]
from sympy.core.evalf import PrecisionExhausted  # type: ignore[import-untyped]

from .answers import native

_DIGITS = 500  # a difference that still cancels at this precision is none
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
        a, b = (_built(json.loads(tree)) for tree in (left, right))
        if a == b or (a - b).is_Rational or False in (a.is_finite, b.is_finite):
            return a == b and a not in (sympy.nan, sympy.zoo)
        return bool((a - b).evalf(15, maxn=_DIGITS, strict=True) == 0)
    except PrecisionExhausted:
        return True
    except (ArithmeticError, NotImplementedError, TypeError, ValueError, sympy.PolynomialError):
        return False  # such as a factorial of -1/2, which is no answer


def _built(tree: Any) -> Any:
    return tree if isinstance(tree, str) else _BUILDERS[tree[0]](*map(_built, tree[1:]))
