"""Unicode, units and words around a number: the right answer passes, and no wrong one with it."""

# ruff: noqa: RUF001

import pytest

from fest_fast.notation import plain_notation

# As someone writes it, the same in LaTeX, and an answer that it must not be taken for.
SPELLINGS = [
    ("3√2", r"3\sqrt{2}", "3"),
    ("8 - 3√2", r"8-3\sqrt{2}", "8"),
    ("√12/2", r"\sqrt{3}", r"\sqrt{6}"),
    ("√(2+√(4))", "2", "4"),
    ("∛27", "3", "27"),
    (r"7\sqrt(3)", r"7\sqrt{3}", "7"),
    ("2sqrt(x+1)", r"2\sqrt{1+x}", r"2\sqrt{x}+1"),
    ("2³", "8", "23"),
    ("10⁻²", "0.01", "8"),
    ("x²−1", "(x-1)(x+1)", "2x-1"),
    ("1½", "1.5", "5.5"),
    ("¾", "0.75", "3"),
    ("７", "7", "1"),
    ("－１．５", "-1.5", "1.5"),
    ("–4", "-4", "4"),
    ("٤٢", "42", "24"),
    ("2π", r"2\pi", "2"),
    ("6÷2×4", "12", "6"),
    ("（−∞，2］∪（3，∞）", r"(-\infty, 2] \cup (3, \infty)", r"(-\infty, 2) \cup (3, \infty)"),
    ("x≥2", r"x \ge 2", "x > 2"),
    ("100，200", "200, 100", "100200"),
    ("1、2", "2, 1", "12"),
    (r"3 \text{ 或 } -4", "3, -4", "3"),
    ("3或-4", "3, -4", "-1"),
    ("3和4", "3, 4", "4"),
    ("60°", "60", "6"),
    ("12千克", "12", "12000"),
    ("12（平方厘米）", "12", "144"),
    ("60千米/时", "60", "6"),
    ("3万元", "30000", "3"),
    ("3分之1", r"\frac{1}{3}", "3"),
    ("3千元", "3000", "3"),
    ("负3", "-3", "3"),
    ("5‰", "0.005", "5"),
    ("5 cm³", "5", "125"),
    ("12 km/h", "12", "13"),
    ("12 кг", "12", "13"),
    (r"3 \text{ million}", "3 million", "3"),
    ("€5", "5", "6"),
    ("9 (pens)", "9", "8"),
    ("9 red pens", "9", "8"),
    ("4 months", "4", "8"),
    ("24 (cm²)", "24", "576"),
    (r"\frac{1}{2} (cups)", "0.5", "1"),
]


@pytest.mark.parametrize(("written", "latex", "wrong"), SPELLINGS)
def test_math_reads_it_in_a_box_and_in_a_gold(verifier, written, latex, wrong):
    pairs = [(written, latex), (latex, written), (written, written), (written, wrong), (wrong, written)]
    verdicts = verifier.check([rf"So \boxed{{{given}}}" for given, _ in pairs], [gold for _, gold in pairs])
    assert [verdict.correct for verdict in verdicts] == [True, True, True, False, False]


@pytest.mark.parametrize(
    "text",
    [
        *["3 million", "2 (mod 5)", "3 (or 4)", "2 thirds", "7 tenths", "5 squared", "4 or more", "2 pi"],
        *["2 abc", "2 (x)", "3 (ab)", "2 xyz", "5 below zero", "2 sin x", "3–5", "12以上", "3个半"],
        *["2 twelfths", "3 twentieths", "12 Millionen", "12 millones", "3 mil", "3 doubled", "4 m^2"],
        *["5.", "中华人民共和国", "Αθήνα", "café", r"\sqrt{2}", "f(2)", "two\n  lines"],
    ],
)
def test_what_is_more_than_a_unit_stays(text):
    assert plain_notation(text) == text


@pytest.mark.parametrize(
    "gold", ["3–5", "≥3", "3以上", "3个半", "3千万", "3\u0307", "3ℏ", r"3 \text{ or more}"]
)
def test_math_takes_no_part_of_a_gold_for_the_whole(verifier, gold):
    verdicts = verifier.check([rf"\boxed{{{given}}}" for given in (gold, "3", "5")], [gold] * 3)
    assert [verdict.correct for verdict in verdicts] == [True, False, False]
