import pytest

from fest_fast.verifier import _math, _native

CASES = [
    (r"\boxed{5}. The final answer is $3$. I hope it is correct.", "5", True),
    (r"\boxed{5} and then \boxed{7", "5", True),
    (r"\boxed{5} \boxed{}", "5", False),
    (r"\boxed{1 + \boxed{5}}", "5", True),
    (r"\boxed{3, 4, 5}", "5", False),
    (r"\boxed{maybe? 12 }", "12", False),
    (r"$\boxed{50}$%", "0.5", False),
    (r"\boxed{0.333333}", r"\frac{1}{3}", False),
    (r"\boxed{0.0000004}", "0.0000001", False),
    (r"\boxed{0.125}", r"\frac{1}{8}", True),
    (r"\boxed{0.1 + 0.2}", "0.3", True),
    (r"\boxed{1.6 \times 10^{-19}}", "1.6E-19", True),
    (r"\boxed{1.6 \times 10^{-19}}", r"3.2 \times 10^{-19}", False),
    (r"\boxed{(1, 0.333333)}", r"(1, \frac{1}{3})", False),
    (r"\boxed{2.0, 0.5}", r"(2, \frac{1}{2})", True),
    (r"\boxed{x = 0.333333}", r"\frac{1}{3}", False),
    (r"\boxed{\begin{pmatrix} 0.25 \\ 1 \end{pmatrix}}", r"\begin{pmatrix} 1/4 \\ 1 \end{pmatrix}", True),
    (r"\boxed{3.141593}", r"\pi", False),
    (r"\boxed{\sqrt{8}}", r"2\sqrt{2}", True),
    (r"\boxed{12.5\%}", "0.125", True),
    (r"\boxed{10\%}", "10", True),
]


@pytest.mark.parametrize(("response", "answer", "correct"), CASES)
def test_both_paths_read_one_box_and_compare_rationals_exactly(response, answer, correct):
    assert _native.judge([(response, answer)], strict=True) == [correct]
    assert _math.grade_strictly(_native.last_box(response), answer) == correct


def test_a_worker_sees_only_the_last_box_and_is_exact_too(strict):
    responses = [r"\boxed{6}, \boxed{\gcd(9, 18)}", r"\boxed{\sum_{n=1}^{1} 9.0000001}"]
    verdicts = strict.check(responses, ["9", "9.0"])
    assert [(v.correct, v.decided_by) for v in verdicts] == [(True, "math-verify"), (False, "math-verify")]
