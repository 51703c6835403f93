"""When an answer is the gold, under "math"."""

# ruff: noqa: RUF001

import pytest

# A gold, answers that are it, and answers that are not.
NUMBERS = [
    (
        "1234567",
        ["1,234,567", r"1,\!234,\!567", "1{,}234{,}567", "1 234 567", "1234567.0"],
        ["1, 234, 567", "1.23457e6"],
    ),
    (
        "25",
        ["025", "x = 25", "5^2", r"\$25", "25th", r"25^{\text{th}}", "**25**"],
        ["25.000001", "-25", "2 5", "2, 5"],
    ),
    ("27.0", ["27"], ["27.04"]),
    ("12", ["twelve", r"1 \text{ dozen}"], ["eleven"]),
    ("0101", ["0101"], ["101"]),
    (
        r"\frac{1}{3}",
        ["1/3", r"\frac13", "0.333333", r"0.\overline{3}", r"\frac13 \approx 0.33", r"{1 \over 3}", "1:3"],
        ["0.33", "0.33333", "0.333334"],
    ),
    (r"\frac{5}{2}", [r"2\frac12", r"2 \frac{1}{2}", "2 1/2", "2½", "2.50"], [r"2 \cdot \frac12", "2.51"]),
    (r"-\frac{5}{2}", [r"-2\frac12", r"\frac{-5}{2}"], [r"-2 + \frac12"]),
    (r"\pi", ["3.14159", "π"], ["3.14", r"\frac{355}{113}", r"\frac{80143857}{25510582}"]),
    ("6.67", ["6.667", r"\frac{20}{3}", "6.665"], ["6.7", "6.675", "6.66"]),
    ("0.5", ["0.504", r"\frac12", r"50\%"], ["0.54", "0.46", "0.51", r"0.5\%"]),
    (
        "1.6e-19",
        [r"1.602 \times 10^{-19}", "1.6E-19", "1.6×10⁻¹⁹", "1.6 x 10^-19", "1.6*10**-19"],
        ["0", "1.7e-19", "1.6e-18"],
    ),
    ("3e8", ["300000000", r"2.998 \cdot 10^8"], ["24e", "3.4e8"]),
    ("2e - 1", ["2e-1", r"-1 + 2\mathrm{e}"], ["0.2"]),
    (r"\frac{1}{3^{61}}", ["3^{-61}"], [r"\frac{1}{3^{60}}", "0"]),
    ("2^{200}", ["4^{100}"], ["2^{200} + 1"]),
    ("10^{10}", [r"\sqrt{10^{20}}"], [r"\sqrt{10^{20} + 1}", r"10^{10} + e^{-30}"]),
    (r"10^{400}(1 + \sqrt2)", [r"10^{400}\sqrt{3 + 2\sqrt2}"], [r"10^{400}\sqrt{3 + 2\sqrt2} + 1"]),
    ("0", [r"\sin\pi", r"10^{20}(\sin^2 1 + \cos^2 1 - 1)"], ["e^{-1000}"]),
    ("2^{20000}", ["4^{10000}"], ["2^{20000} + 1", "5"]),
    (
        "5",
        [r"\sum_{n=1}^{2} n^2", r"\int_0^1 10x\,dx", r"\gcd(10, 15)", r"\lim_{x \to 0} \frac{\sin 5x}{x}"],
        ["3^{9^{27^{81}}}", r"\frac{5}{0}", r"\infty"],
    ),
    (r"\frac{1}{1+\sqrt2}", [r"\sqrt{2} - 1"], [r"\sqrt2 + 1"]),
    ("-2", [r"\sqrt[3]{-8}", r"\log_{1/2} 4", r"-\log 100", "2i^2"], ["2"]),
    (r"4+3\mathrm{i}", ["3i + 4"], ["7", "4", "4-3i"]),
    (r"\frac12", [r"\sin 30^\circ", r"\cos\frac{\pi}{3}"], [r"\sin 30"]),
    ("52_8", ["52", "52_{8}"], ["42", "52_9"]),
    ("4:30", ["4:30"], ["2:15"]),
    ("5:8", ["10:16", r"\frac58"], ["8:5"]),
    (r"3 \text{ million}", ["3000000", "3 million"], ["3"]),
    ("3万", ["30000"], ["3", "30100"]),
]
UNITS = [
    (
        r"5 \text{ minutes}",
        ["5", "5 min", r"5\,\mathrm{minute}", "5分钟"],
        [r"5 \text{ hours}", "5 hours", r"300 \text{ seconds}"],
    ),
    (
        "5",
        [
            r"5 \text{ m}",
            "5 cm",
            "5 red apples",
            r"5\ \mathrm{m/s^2}",
            "5 km/h",
            r"5^\circ C",
            r"5 \mu\text{m}",
        ],
        ["5m", "5 m", "5ab", "5mg", r"5\mathrm{x}", "5 thousand", "5 squared", "5 thirds"],
    ),
    (
        r"15\mbox{ cm}^2",
        ["15", r"15 \text{ square centimeters}", "15 cm²", r"15 \text{ square units}"],
        [r"15 \text{ cm}", r"15 \text{ m}^2"],
    ),
    (
        r"12 \text{ m/s}",
        [r"12 \text{ meters per second}", r"12\,\mathrm{m\,s^{-1}}", "12 m/s"],
        ["12 km/h", r"12 \text{ m}"],
    ),
    (r"5 \text{ m}", ["5 m"], ["5 s"]),
    ("9 (quarters)", ["9", "9 (quarter)"], ["9 (dimes)", "8"]),
    ("9 (boxes)", [r"9 \text{ box}"], ["9 bags"]),
    (r"5 \text{ mV}", ["5"], [r"5 \text{ MV}"]),
    ("12", [r"x \equiv 12 \pmod{13}", r"12 \text{ quarters}", r"\color{red}{12}"], []),
    (r"12 \pmod{13}", [], ["12", r"12 \pmod{14}"]),
    ("6 (T-shirts)", ["6"], ["7"]),
    (r"\$5", ["5", "5 dollars"], ["5 cents"]),
    ("20°C", ["20", r"20^\circ", r"20 \text{ degrees Celsius}"], ["20°F"]),
    (r"30^\circ", ["30", r"\frac{\pi}{6}", "30 degrees"], [r"30 \text{ radians}", r"\frac{\pi}{3}"]),
    (r"12.5\%", ["12.5", "0.125", r"\frac18", "12.5 percent"], [r"0.125\%", "1.25"]),
    ("1", [r"1\%"], [r"100\%"]),
]
EXPRESSIONS = [
    ("x+4t", ["4t+x"], ["x+4", r"x + 4\text{ s}"]),
    ("6ab", ["6ba", r"2a \cdot 3b"], ["6", "6a"]),
    (r"4\pi r^2 h", [r"4hr^2\pi"], [r"4\pi r^2", r"4\pi R^2 h"]),
    ("mgh", ["hgm"], ["mg"]),
    ("(x+1)^2", ["x^2 + 2x + 1", "x**2+2*x+1"], ["x^2+1", "(y+1)^2"]),
    (r"\tan^2 y + 1", [r"\sec^2(y)"], [r"\tan y^2 + 1"]),
    (r"\sqrt{4 \pi r^2}", [r"2r\sqrt{\pi}"], [r"2\sqrt{\pi r}"]),
    ("|x|", [r"\sqrt{x^2}", r"\left|-x\right|"], ["x"]),
    (r"\lfloor n/2 \rfloor", [r"\lceil \frac{n-1}{2} \rceil"], ["n/2", r"\lceil n/2 \rceil"]),
    (r"\binom{n}{2}", [r"\frac{n(n-1)}{2}"], [r"\frac{n(n+1)}{2}"]),
    (r"\frac{dy}{dx}", [], ["y/x"]),
    ("x^2 + c", ["C + x^2"], ["x^2"]),
    ("f(x)", ["f(x)"], ["f(y)", "g(x)"]),
    ("x = 5", ["5", "5 = x", "x = 2 + 3 = 5"], ["y = 5", "x^2 = 25", "x < 5"]),
    ("y = 2x + 3", ["2x + 3", "2x - y + 3 = 0", "f(x) = 3 + 2x"], ["y = 2x + 4", "x = 2y + 3"]),
    ("2x + z = 1", ["4x + 2z = 2"], ["1", "0 = 0", "x = x"]),
    ("f(z) = z^2", ["f(x) = x^2"], ["f(x) = x", "g(z) = z"]),
    ("0", ["x = 0"], ["a + 3z = 0"]),
]
COLLECTIONS = [
    (
        "(1, 2, 3)",
        ["1, 2, 3", "[1,2,3]", "x=1, y=2, z=3", "z=3, x=1, y=2", r"\begin{pmatrix}1\\2\\3\end{pmatrix}"],
        ["(3,2,1)", "3, 2, 1", r"\{1,2,3\}", "(1,2)"],
    ),
    ("[1, 0, 1]", ["[1,0,1]"], ["[1, 1, 0]", "[1, 0]"]),
    ("(1,250)", ["(1, 250)"], ["1250"]),
    (
        "2, 5",
        ["5, 2", r"\{5, 2\}", r"x = 5 \text{ or } x = 2", "2 and 5"],
        ["2", "2, 5, 5", "(5, 2)", "2, 5, 7", "25"],
    ),
    ("-2, -2", ["-2,-2"], ["-2"]),
    ("100, 200", ["200,100"], ["100200"]),
    ("4; 9", ["4, 9"], ["9, 4", "9; 4"]),
    (r"\{1, 2\}", ["2, 1", r"\{2, 1, 1\}"], ["(1, 2)", r"\{1\}"]),
    (r"1 \pm \sqrt2", [r"1 - \sqrt2, 1 + \sqrt2"], [r"1 + \sqrt2"]),
    ("(1,2), (3,4)", [r"\{(3,4), (1,2)\}", "x=3, y=4; x=1, y=2"], ["(2,1), (3,4)", "(1,2)"]),
    ("a = 1, b = 2", ["b = 2, a = 1", "(1, 2)"], ["a = 2, b = 1"]),
    (
        r"[\sqrt5, +\infty)",
        [r"a \geq \sqrt5", r"\sqrt5 \le a", r"\{x \mid x \ge \sqrt5\}"],
        [r"a > \sqrt5", r"(\sqrt5, \infty)"],
    ),
    (
        r"-1 < x \le 2",
        ["(-1, 2]", r"x \in (-1, 2]", r"2 \ge x > -1", r"x > -1 \text{ and } x \le 2"],
        ["[-1, 2]", "-1, 2"],
    ),
    ("[1, 2]", [r"1 \le x \le 2"], ["(1, 2)", "1, 2"]),
    (
        r"x \ne 3",
        [r"(-\infty, 3) \cup (3, \infty)", r"\mathbb{R} \setminus \{3\}", r"x < 3 \text{ or } x > 3"],
        ["3", r"\mathbb{R}"],
    ),
    (r"(-\infty, \infty)", [r"\mathbb{R}", r"\text{all real numbers}"], [r"\emptyset"]),
    (r"\emptyset", [r"\{\}", r"\text{no solution}"], ["0"]),
    ("x > 2", [r"\{t : t > 2\}"], ["y > 2"]),
    ("x > a", [r"(a, \infty)", "a < x"], [r"[a, \infty)"]),
    ("A, C", ["CA", r"\text{(A), (C)}"], ["A", "ABC"]),
    ("a < b < c", ["c > b > a"], ["b < a < c", r"a \le b < c"]),
    ("x + y < 1", ["2 > 2x + 2y"], ["x + y > 1"]),
    (
        r"\begin{pmatrix}1&2\\3&4\end{pmatrix}",
        [r"\left[\begin{array}{cc}1&4/2\\3&4\end{array}\right]"],
        [r"\begin{pmatrix}1&3\\2&4\end{pmatrix}"],
    ),
]
WORDS = [
    ("listen", ["Listen", r"\text{listen}"], ["silent"]),
    ("no", ["No", r"\textbf{no}"], ["on"]),
    ("cat", ["cat."], ["act"]),
    ("BCA", [r"\text{BCA}"], ["ABC"]),
    ("New York", [r"\text{new york}"], ["York New", "York"]),
    ("≥3", [r"\geq 3"], ["3"]),
    ("3–5", ["3–5"], ["3", "5", "-2"]),
    ("12以上", ["12以上"], ["12"]),
    ("北京", [r"\text{北京}"], ["南京"]),
    (r"\weird{3}", [r"\weird{3}"], ["3"]),
]
CASES = NUMBERS + UNITS + EXPRESSIONS + COLLECTIONS + WORDS


@pytest.mark.parametrize(("gold", "right", "wrong"), CASES, ids=[case[0] for case in CASES])
def test_a_gold_accepts_itself_and_its_equals_and_no_other(verifier, gold, right, wrong):
    given = [gold, *right, *wrong]
    verdicts = verifier.check([rf"So $\boxed{{{answer}}}$." for answer in given], [gold] * len(given))
    assert [x for x, verdict in zip(given, verdicts, strict=True) if verdict.correct] == [gold, *right]
    assert {verdict.decided_by for verdict in verdicts} <= {"native", "sympy"}


def test_a_bare_list_has_an_order_if_the_problem_asks_for_one(verifier):
    problems = [
        "List the roots in increasing order.",
        "List the roots in any order.",
        "Factor in order to list the roots.",
    ]
    verdicts = verifier.check([r"\boxed{5, 2}"] * 3, ["2, 5"] * 3, problems=problems)
    assert [verdict.correct for verdict in verdicts] == [False, True, True]


def test_a_letter_is_a_unit_if_the_problem_names_that_unit(verifier):
    problems = [
        "How many meters long is it?",
        "How long is it, in meters, if $m$ is its mass?",
        "How long is it?",
    ]
    verdicts = verifier.check([r"\boxed{5 m}"] * 3, ["5"] * 3, problems=problems)
    assert [verdict.correct for verdict in verdicts] == [True, False, False]


@pytest.mark.parametrize(
    "trick",
    [
        r"\sin\pi",
        r"\sin^2 1 + \cos^2 1 - 1",
        r"10^{600}(\sin^2 1 + \cos^2 1 - 1)",
        r"10^{3000}(\sin^2 1 + \cos^2 1 - 1)",
        r"\frac{1}{\sin^2 1 + \cos^2 1 - 1}",
        r"\infty - \infty",
        r"\frac{0}{0}",
        r"\sum_{n=1}^{\infty} (-1)^n",
        r"\sqrt{-x} + \ln(0)",
    ],
)
def test_no_expression_passes_for_a_gold_by_being_hard_to_evaluate(verifier, trick):
    golds = ["7", "1.6e-19", r"\frac{1}{3^{61}}", r"\sqrt2", "e^{-50}", "x + 1"]
    assert not any(verdict.correct for verdict in verifier.check([rf"\boxed{{{trick}}}"] * len(golds), golds))


@pytest.mark.parametrize(
    ("given", "golds"),
    [(r"10 \approx 11", ["10"]), (r"1.5 \approx 2", ["1.5"]), (r"1538.46 \approx 1538", ["1538"])],
)
def test_an_approximation_is_no_second_guess(verifier, given, golds):
    tried = ["10", "11", "1.5", "2", "1538"]
    verdicts = verifier.check([rf"\boxed{{{given}}}"] * len(tried), tried)
    assert [gold for gold, verdict in zip(tried, verdicts, strict=True) if verdict.correct] == golds
