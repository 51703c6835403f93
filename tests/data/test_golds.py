import pytest

from tests.commands import passing, rows_read, sections, trained_on

# What a file has, what it is cleaned to, and a response's box that must be graded right.
GOLDS = [
    (27.0, "27", "27"),
    ("27.0", "27", "27"),
    (0, "0", "0"),
    (3e20, "300000000000000000000", r"3 \times 10^{20}"),
    (1e-7, "0.0000001", "10^{-7}"),
    ("025", "25", "25"),
    (" 1,250.50 ", "1250.50", "1250.5"),
    (r"\$32,\!348", "32348", "32348"),
    (r"1{,}000", "1000", "1000"),
    (r"1\,000\,000", "1000000", "10^6"),
    (r"12,500 \text{ cm}", r"12500 \text{ cm}", "12500"),
    ("$18", "18", "18"),
    ("\N{MINUS SIGN}3", "-3", "-3"),
    ("3e8", "3E8", r"3 \times 10^{8}"),
    ("$1.04e-3$", "1.04E-3", "0.00104"),
    ("$2e-1$", "2e - 1", "-1 + 2e"),
    ("np.arcsin(10/13)", r"\arcsin(10/13)", r"\arcsin\frac{10}{13}"),
    ("-1./3", "-1/3", r"-\frac{1}{3}"),
    ("2500,7500", "2500,7500", "7500, 2500"),
    ("(1,250)", "(1,250)", "(1, 250)"),
    ("[1, 2]", "[1, 2]", "[1,2]"),
    (r"$\frac{1}{2}$.", r"\frac{1}{2}", "0.5"),
    ("$$x +\n1$$", "x + 1", "1+x"),
    (r"\(x^2\)", "x^2", "x^{2}"),
    ("$69$,$840$", "69, 840", "840, 69"),
    ("$1,000$ or $2$", "1000, 2", "2, 1000"),
    ("$221,$8$", "221, 8", "8, 221"),
    ("a+$ $b", "a+ b", "a+b"),
    (r"$\boxed{\{1, \frac{1}{2}\}}$", r"\{1, \frac{1}{2}\}", r"\{\frac12, 1\}"),
    (r"\boxed{\boxed{1,000}}", "1000", "1000"),
    (r"$\boxed{1}$ and $\boxed{200}$", "1, 200", "200, 1"),
    (r"$\boxed 2$", "2", "2"),
    ("\boxed{\frac{1}{4}}", r"\frac{1}{4}", "0.25"),
    ("#### 1,250", "1250", "1250"),
    ("#### 1,2", "1,2", "2, 1"),
    (["$x$"], "x", "x"),
    ([1, 200.0, None], "1, 200", "200, 1"),
    ('["15625"]', "15625", "5^6"),
    (r"['$\\pi$' '2']", r"\pi, 2", r"2, \pi"),
    ({"ground_truth": ["4"]}, "4", "4"),
]


def rows_with(*golds):
    return [{"problem": "p", "answer": gold} for gold in golds]


def read(gold):
    """The cleaned answer, and any demo."""
    shown = sections(rows_with(gold))
    return shown["Its answer"], shown.get("Its demo", "")


def test_a_gold_is_cleaned_and_a_clean_one_stays(save, tiny_folder):
    raw, clean, _ = zip(*GOLDS, strict=True)
    path = save(rows_with(*raw, *clean))
    problems, _, _ = trained_on(tiny_folder, "grpo", "--data.problems", path)
    assert [problem["answer"] for problem in problems] == [*clean, *clean]
    assert "Its demo" not in sections(path)


@pytest.mark.parametrize(("clean", "box"), [each[1:] for each in GOLDS])
def test_a_cleaned_gold_accepts_the_right_answer_and_no_other(verifier, clean, box):
    verdicts = verifier.check([rf"\boxed{{{box}}}", r"\boxed{77}"], [clean] * 2)
    assert [verdict.correct for verdict in verdicts] == [True, False]


@pytest.mark.parametrize(
    "text", ["Paris.", "two\n  lines", "0101", "0,125", r"\boxed{1", r"\begin{matrix}1\\[2pt]2\end{matrix}"]
)
def test_other_text_is_left_as_it_is(text):
    assert read(text) == (text, "")


@pytest.mark.parametrize(
    "solution",
    [
        "Add.\n#### 9",
        r"Not \boxed{6}; with three more it is $\boxed{9}$.",
        "#### Step 1\nSo it is \\boxed{9}",
    ],
)
def test_an_answer_that_is_worked_out_is_also_a_solution(solution):
    assert read(solution) == ("9", solution)


@pytest.mark.parametrize("blank", [None, float("nan"), " ", [], [None], "$$", r"\boxed{}", "####"])
def test_blanks(blank):
    assert rows_read(rows_with(blank, 1)) == [{"problem": "p", "answer": "1", "demo": ""}]


@pytest.mark.parametrize(
    ("gold", "right", "wrong"), [(["42", 42], "42", "4"), ([1, 2], "1, 2", "2, 1"), ("5 cm", "5 cm", "5 kg")]
)
def test_a_file_that_was_converted_is_graded_as_its_source(gold, right, wrong):
    source, responses = {"problem": "p", "answer": gold}, [rf"\boxed{{{x}}}" for x in (right, wrong)]
    assert passing(*rows_read([source]), responses) == passing(source, responses) == responses[:1]
