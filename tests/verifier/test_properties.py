"""Under "math", a value respelled is equal, and one changed is not. FEST_PROPERTY_SEED picks other cases."""

# ruff: noqa: RUF001

import os
import random
from fractions import Fraction

import pytest

SEED = int(os.environ.get("FEST_PROPERTY_SEED", 0))
SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")
WIDE = str.maketrans("0123456789", "０１２３４５６７８９")
RESPONSES = [
    r"So it is $\boxed{%s}$.",
    r"<think>\boxed{77}?</think> \fbox{%s}",
    "After 3 steps: <answer>%s</answer>",
    "The answer is $%s$. I used 3 steps.",
    "答案是 $%s$。",
    "It took 3 steps.\n#### $%s$",
    r"First \boxed{77}. Wait, no: \boxed{%s}",
    "Therefore we get\n\\[ %s \\]",
]


# Each kind spells a value, which is a tuple of positive integers that differ, in every way that it knows.
def integer(a, b, c):
    n = a * 100_003 + b * 101 + c
    return [
        str(n),
        f"{n:,}",
        f"{n:,}".replace(",", "{,}"),
        f"{n}.0",
        str(n).translate(WIDE),
        f"x = {n}",
        rf"{n} \text{{ cm}}",
    ]


def fraction(a, b, c):
    x = Fraction(a * 997 + c, 991) + b
    p, q = x.numerator, x.denominator
    mixed = rf"{p // q}\frac{{{p % q}}}{{{q}}}" if q > 1 else str(p)
    return [rf"\frac{{{p}}}{{{q}}}", f"{p}/{q}", rf"\dfrac{{{p * c}}}{{{q * c}}}", f"{p} ÷ {q}", mixed]


def scientific(a, b, c):
    digits, power = f"{a % 9 + 1}.{b:02}{a:02}1", -c
    raised = str(power).translate(SUPERSCRIPTS)
    return [
        f"{digits}e{power}",
        f"{digits}E{power}",
        rf"{digits} \times 10^{{{power}}}",
        f"{digits}×10{raised}",
    ]


def root(a, b, c):
    return [
        rf"{a} + {b}\sqrt{{{c}}}",
        rf"\sqrt{{{b * b * c}}} + {a}",
        f"{a}+{b}√{c}",
        f"{b}*sqrt({c}) + {a}",
        rf"{a} + \frac{{{b * c}}}{{\sqrt{{{c}}}}}",
    ]


def polynomial(a, b, c):
    return [
        f"({a}x + {b})(x - {c}t)",
        f"{a}x^2 - {a * c}xt + {b}x - {b * c}t",
        f"-{b * c}t + {b}x + {a}x² − {a * c}tx",
    ]


def complex_number(a, b, c):
    return [
        rf"\frac{{{a} + {b}i}}{{{c}}} + {c}",
        rf"{c} + \frac{{{b}}}{{{c}}}\mathrm{{i}} + \frac{{{a}}}{{{c}}}",
    ]


def point(a, b, c):
    return [
        f"({a}, {b}, {c})",
        rf"\left({a},{b},{c}\right)",
        f"[{a}, {b}, {c}]",
        rf"\begin{{pmatrix}}{a}\\{b}\\{c}\end{{pmatrix}}",
    ]


def roots(a, b, c):
    return [
        f"{a}, -{b}, {c}.5",
        rf"\{{{c}.5, {a}, -{b}\}}",
        rf"x = -{b} \text{{ or }} x = {c}.5 \text{{ or }} x = {a}",
    ]


def region(a, b, c):
    return [
        rf"(-{a}, {b}] \cup ({b + c}, \infty)",
        f"({b + c}, +∞) ∪ (−{a}, {b}]",
        rf"-{a} < x \le {b} \text{{ or }} x > {b + c}",
        rf"(-{a}, \infty) \setminus ({b}, {b + c}]",
    ]


def line(a, b, c):
    return [f"{a}x + {b}y = {c}", f"{2 * c} = {2 * b}y + {2 * a}x", f"{a}x + {b}y - {c} = 0"]


@pytest.mark.parametrize(
    "spell", [integer, fraction, scientific, root, polynomial, complex_number, point, roots, region, line]
)
def test_a_value_respelled_is_equal_and_a_value_changed_is_not(verifier, spell):
    draw, cases = random.Random(f"{SEED} {spell.__name__}"), []
    for _ in range(150):
        value = draw.sample(range(2, 70), 3)
        changed = list(value)
        changed[draw.randrange(3)] += draw.choice([1, 2, 10])
        gold = draw.choice(spell(*value))
        for given, is_equal in ((value, True), (changed, False)):
            cases.append((draw.choice(RESPONSES) % draw.choice(spell(*given)), gold, is_equal))
    responses, golds, _ = zip(*cases, strict=True)
    verdicts = verifier.check(responses, golds)
    assert [case for case, verdict in zip(cases, verdicts, strict=True) if verdict.correct != case[2]] == []
