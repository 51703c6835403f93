"""Faults in grading that other trainers shipped."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fest_fast.verifier import Verifier


def grade(verifier, response, answer):
    (verdict,) = verifier.check([response], [answer])
    return verdict.correct, verdict.decided_by


@pytest.mark.parametrize(("name", "fallback"), [("verifier", "sympy"), ("math_verify", "math-verify")])
def test_worker_threads_get_the_same_verdicts(request, name, fallback):
    verifier = request.getfixturevalue(name)

    def check(n):
        responses = [rf"\boxed{{\frac{{{2 * n}}}{{2}}}}", rf"\boxed{{\int_0^1 {n} dx}}"] * 2
        return [(v.correct, v.decided_by) for v in verifier.check(responses, [str(n)] * 2 + ["-1"] * 2)]

    expected = [(True, "native"), (True, fallback), (False, "native"), (False, fallback)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(check, range(1, 9))) == [expected] * 8


def test_a_tower_of_powers_is_wrong_without_being_worked_out(verifier, math_verify):
    for each in (verifier, math_verify):
        assert grade(each, r"\boxed{3^{9^{27^{81}}}}", "5") == (False, "native")


@pytest.mark.parametrize("name", ["math", "math-verify"])
def test_a_tower_that_reaches_a_worker_is_cut_off(name):
    with Verifier(name, timeout=1, workers=1) as verifier:
        assert grade(verifier, r"\boxed{\gcd(3^{9^{27^{81}}}, 2)}", "5") == (False, "timeout")


def test_a_loop_of_empty_boxes_is_wrong_without_asking_a_worker(verifier, math_verify):
    for each in (verifier, math_verify):
        assert grade(each, r"\boxed{}. " * 800, "3") == (False, "native")


@pytest.mark.parametrize(
    "unit",
    [
        "\\boxed{}. ",
        "\\boxed{",
        "\\boxed{1} ",
        "\\[ ",
        "1 ",
        " ",
        "answer is ",
        "$\n",
        "<answer>",
        "</think>",
        "(",
        "答",
    ],
)
def test_a_long_loop_of_one_thing_is_read_natively(verifier, unit):
    loop = unit * (2**18 // len(unit))
    assert grade(verifier, loop + "\n\nNo: \\boxed{5}", "5") == (True, "native")
    assert grade(verifier, loop, "5") == grade(verifier, f"\\boxed{{{loop}}}", "5") == (False, "native")


@pytest.mark.parametrize(
    ("response", "answer", "by_math_verify"),
    [
        ("It is 3. " + r"\boxed{}. " * 800, "3", True),
        (r"\boxed{3 \times 10^{8}}", "3e8", False),  # 3 * e * 8
        (r"First \boxed{6}, or better \boxed{9}", "9", False),
        ("No idea. Perhaps she has 12 hens", "12", True),
        (r"\boxed{\frac{1}{3^{60}}}", r"\frac{1}{3^{61}}", True),
        (r"\boxed{3}", "3√2", True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_math_verify_keeps_the_verdicts_that_math_mends(
    verifier, math_verify, response, answer, by_math_verify
):
    assert grade(math_verify, response, answer)[0] == by_math_verify != grade(verifier, response, answer)[0]
