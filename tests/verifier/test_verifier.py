import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fest_fast import InputError
from fest_fast.verifier import Verifier

OBEY = "tests.rewards:obey"


@pytest.fixture(scope="module")
def verifier():
    pytest.importorskip("math_verify")
    with Verifier() as verifier:
        yield verifier


def test_gives_math_verifys_recorded_verdicts(verifier, shared):
    rows = [json.loads(line) for line in (shared / "verifier/quirks.jsonl").read_text().splitlines()]
    rows = [row for row in rows if not row.get("timed_out")]
    verdicts = verifier.check([row["response"] for row in rows], [row["answer"] for row in rows])
    assert [verdict.correct for verdict in verdicts] == [row["math_verify"] for row in rows]


def test_worker_threads_get_their_own_verdicts(verifier):
    def check(n):
        return [v.correct for v in verifier.check([rf"\boxed{{\frac{{{2 * n}}}{{2}}}}"] * 2, [str(n), "-1"])]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(check, range(8))) == [[True, False]] * 8


def test_a_tower_of_powers_is_wrong_and_the_next_job_is_graded():
    pytest.importorskip("math_verify")
    with Verifier(timeout=3, workers=1) as verifier:
        verdicts = verifier.check([r"\boxed{3^{9^{27^{81}}}}", r"\boxed{5}"], ["5", "5"])
    assert [verdict.correct for verdict in verdicts] == [False, True]


def test_each_failure_costs_one_job_only():
    with Verifier(OBEY, timeout=1, workers=1) as verifier:
        verdicts = verifier.check(["hang", "0.5", "die", "2", "raise", "nan", "1"], ["gold"] * 7)
    assert [(v.decided_by, v.reward, v.correct) for v in verdicts] == [
        ("timeout", 0, False),
        ("function", 0.5, False),
        ("error", 0, False),
        ("function", 2, True),
        ("error", 0, False),
        ("error", 0, False),
        ("function", 1, True),
    ]
    assert verdicts[4].reason == "KeyError: 'gold'"


def test_equal_jobs_are_done_once_by_silent_workers_without_torch(capfd):
    with Verifier(OBEY) as verifier:
        first, torch_loaded, second = verifier.check(["clock", "torch?", "clock"], [""] * 3)
        assert verifier.check([], []) == []
    assert first.reward == second.reward < time.monotonic()
    assert not torch_loaded.correct
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("maths", "package.module:name"),
        ("no_such_module:grade", "No module named 'no_such_module'"),
        ("tests.rewards:absent", "no attribute 'absent'"),
        ("tests.rewards:os", "not a function"),
    ],
)
def test_a_bad_function_is_refused_at_once(function, cause):
    with pytest.raises(InputError, match=cause):
        Verifier(function)


def test_lists_must_hold_text_and_match(verifier):
    with pytest.raises(ValueError, match="2 responses but 1 answers"):
        verifier.check(["1", "2"], ["1"])
    with pytest.raises(TypeError, match="answers must be a list of str"):
        verifier.check(["1"], [1])
