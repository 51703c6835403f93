"""Under "math-verify": what the native side must decide by itself, and what it must leave alone."""

import sys
import threading

import pytest

from fest_fast.verifier import _math, _native

from .generate import Generator

# The gold answer, one that equals it, and one that does not.
KINDS = {
    "long integer": ("7" * 900, "0" + "7" * 900, "7" * 899 + "8"),
    "power": (str(2**200), "2^{200}", "2^{200} + 2^{100}"),
    "long fraction": (
        rf"\frac{{{3**70}}}{{{7**30}}}",
        rf"\frac{{{3**70 * 11**25}}}{{{7**30 * 11**25}}}",
        "1",
    ),
    "thousands": ("1234567", r"1,\!234,\!567", "1, 234, 567"),
    "decimal": (r"\frac{2}{3}", "0.666667", "0.666666"),
    "mixed number": ("2.5", r"2\frac12", r"2 \cdot \frac12"),
    "root": (r"\frac{1}{1 + \sqrt{2}}", r"\sqrt2 - 1", r"\sqrt{2} + 1"),
    "pi": (r"\frac{3\pi}{2}", r"\frac32 \pi", "4.712"),
    "factorial": ("120", r"\binom{10}{3}", "6!"),
    "percent": ("0.25", r"25\%", r"2.5\%"),
    "degrees": (r"30^\circ", "30", r"31^{\circ}"),
    "units": ("12", r"12 \text{ cm}^2", "12 furlongs"),
    "assignment": ("3", "x = 1 + 2 = 3", "3 = x"),
    "tuple": ("(3, 2, 1)", r"\left(3, \frac42, 1\right)", "(1, 2, 3)"),
    "interval": (r"[0.5, \infty)", r"x \in [\frac12, \infty)", r"(0.5, \infty)"),
    "union": (r"(0, 1) \cup [2, 3]", r"[2,3] \cup (0,1)", r"(0, 1) \cup (2, 3]"),
    "set": (r"1 \pm \sqrt{2}", r"\{1 - \sqrt2, \sqrt2 + 1\}", r"1 + \sqrt{2}"),
    "matrix": tuple(rf"\begin{{pmatrix}} 1 & {cell} \end{{pmatrix}}" for cell in ("2", "4/2", "3")),
    "choice": (r"\text{(C)}", "C", r"\textbf{(D)}"),
    "word": (r"\text{yes}", "Yes", "no"),
    "polynomial": ("(x + 1)^2", "x^2 + 2x + 1", "x^2 + 1"),
    "complex": ("6 + 9i", "9i + 6", "6 + 9 i"),  # a lone i is another symbol to math-verify
    "function": (r"2 \sin x \ln y", r"\ln(y) \sin(x) \cdot 2", r"2 \cos x \ln y"),
    "equation": ("y = 2x + 3", "y - 2x = 3", "y = 2x + 4"),
    "inequality": ("x < 3", "3 > x", r"x \le 3"),
    "inequality as interval": (r"-1 < x \le 2", "(-1, 2]", "[-1, 2]"),
}

EXTRACTIONS = [
    ("The final answer is $3$. I hope it is correct. Or \\boxed{4}", "3"),
    ("\\boxed{3}. So the final answer is 4", "4"),
    ("\\boxed{3} was a slip so it must be \\boxed{4}", "4"),
    ("\\boxed{3} so \\boxed{4}", "3, 4"),
    ("Answer: 3. That took 4 steps", "3"),
    ("We have $x = 3$ and $y = 4$", "4, 3"),
    ("It is $3$, not $x +$", "3"),
    ("She pays $1,250.50 in all", "1250.5"),
    ("The answer 123 = y", "12"),  # the longest number that no "=" follows
    ("That leaves 3/4 of it", "0.75"),
    ("the answer\u00a0is\u00a03 € \ud800", "3"),
]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_answer_is_decided_natively(kind):
    gold, *given = KINDS[kind]
    jobs = [(rf"\boxed{{{answer}}}", gold) for answer in given]
    assert _native.judge_as_math_verify(jobs) == [_math.grade(*job) for job in jobs] == [True, False]


@pytest.mark.parametrize(("response", "answer"), EXTRACTIONS)
def test_the_answer_is_taken_from_where_math_verify_takes_it(response, answer):
    jobs = [(response, answer), (response, "5")]
    assert _native.judge_as_math_verify(jobs) == [_math.grade(*job) for job in jobs] == [True, False]


@pytest.mark.parametrize(
    ("latex", "why"),
    [
        ("(" * 100 + "5" + ")" * 100, "nested too deeply"),
        ("5" * 5000, "too many digits"),
        ("1+" * 1000 + "1", "too many tokens"),
        ("x" * 9000, "long LaTeX"),
        ("400! + " * 100 + "1", "too much work"),
        ("\uff15", "digits or letters of another script"),
        (r"5 \sin^2 x + 5 \cos^2 x", "neither shown equal nor shown different"),
    ],
    ids=lambda text: text[:20],
)
def test_it_says_why_it_is_not_sure(latex, why):
    assert _native.judge_as_math_verify([(rf"\boxed{{{latex}}}", "5")]) == [why]


@pytest.mark.parametrize(
    "unit", ["\\boxed{}. ", "\\boxed{", "\\[ ", "\\( ", " [", "1 ", " ", "answer ", "$\n"]
)
def test_a_megabyte_of_one_repeated_thing_is_read_within_a_linear_budget(unit):
    response = unit * (2**20 // len(unit)) + "so x = 5"
    assert _native.judge_as_math_verify([(response, "5"), (response, "6")]) == [True, False]


def test_threads_give_the_same_verdicts_in_the_same_order():
    generator = Generator(0)
    jobs = [(rf"\boxed{{{given}}}", gold) for gold, given in (generator.answer_pair() for _ in range(2000))]
    assert _native.judge_as_math_verify(jobs, threads=8) == _native.judge_as_math_verify(jobs, threads=1)


def test_other_threads_run_while_it_works():
    go, ran = threading.Lock(), []
    go.acquire()
    other = threading.Thread(target=lambda: go.acquire() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that only releasing the GIL lets the other thread in
    try:
        other.start()
        go.release()
        for _ in range(2000):
            if not ran:
                _native.judge_as_math_verify([("so 5 " * 20000, "5")])
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()
