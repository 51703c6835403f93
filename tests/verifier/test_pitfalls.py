"""Faults in grading that other trainers shipped."""

from concurrent.futures import ThreadPoolExecutor

from fest_fast.verifier import Verifier


def grade(verifier, response, answer):
    (verdict,) = verifier.check([response], [answer])
    return verdict.correct, verdict.decided_by


def test_worker_threads_get_the_same_verdicts(verifier):
    def check(n):
        responses = [rf"\boxed{{\frac{{{2 * n}}}{{2}}}}", rf"\boxed{{\max({n}, 0)}}"] * 2
        return [(v.correct, v.decided_by) for v in verifier.check(responses, [str(n)] * 2 + ["-1"] * 2)]

    expected = [(True, "native"), (True, "math-verify"), (False, "native"), (False, "math-verify")]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(check, range(8))) == [expected] * 8


def test_a_tower_of_powers_is_wrong_without_being_worked_out(verifier):
    assert grade(verifier, r"\boxed{3^{9^{27^{81}}}}", "5") == (False, "native")


def test_a_tower_that_reaches_math_verify_is_cut_off():
    with Verifier(timeout=1, workers=1) as verifier:
        assert grade(verifier, r"\boxed{\gcd(3^{9^{27^{81}}}, 2)}", "5") == (False, "timeout")


def test_a_loop_of_empty_boxes_is_wrong_without_asking_math_verify(verifier):
    assert grade(verifier, r"\boxed{}. " * 800, "3") == (False, "native")


def test_a_number_before_a_loop_of_empty_boxes_is_still_the_answer(verifier):
    assert grade(verifier, "It is 3. " + r"\boxed{}. " * 800, "3") == (True, "native")


def test_a_gold_in_e_notation_equals_a_power_of_ten_once_its_e_is_a_capital(verifier):
    assert grade(verifier, r"\boxed{3 \times 10^{8}}", "3E8") == (True, "native")
    assert grade(verifier, r"\boxed{3 \times 10^{8}}", "3e8") == (False, "native")  # 3 * e * 8


def test_strict_takes_a_corrected_box(verifier, strict):
    response = r"First \boxed{6}, or better \boxed{9}"
    assert grade(strict, response, "9") == (True, "native")
    assert grade(strict, response, "6") == (False, "native")
    assert grade(verifier, response, "9") == (False, "native")


def test_strict_gives_nothing_for_a_number_outside_a_box(verifier, strict):
    response = "No idea. Perhaps she has 12 hens"
    assert grade(strict, response, "12") == (False, "native")
    assert grade(verifier, response, "12") == (True, "native")


def test_strict_tells_tiny_fractions_apart(verifier, strict):
    response, answer = r"\boxed{\frac{1}{3^{60}}}", r"\frac{1}{3^{61}}"
    assert grade(strict, response, answer) == (False, "native")
    assert grade(verifier, response, answer) == (True, "native")
