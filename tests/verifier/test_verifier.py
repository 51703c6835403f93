import gzip
import json
import os
import re
import select
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from fest_fast import InputError, RunError
from fest_fast.verifier import Verifier
from tests.commands import rows_read

OBEY = "tests.rewards:obey"


@pytest.mark.parametrize(
    "name",
    ["quirks.jsonl", "math-verify-tests.jsonl", pytest.param("responses.jsonl.gz", marks=pytest.mark.slow)],
)
def test_gives_math_verifys_recorded_verdicts(math_verify, shared, name):
    with (gzip.open if name.endswith(".gz") else open)(shared / "verifier" / name, "rb") as file:
        rows = [row for row in map(json.loads, file) if not row.get("timed_out")]
    verdicts = math_verify.check([row["response"] for row in rows], [row["answer"] for row in rows])
    assert [row for row, v in zip(rows, verdicts, strict=True) if v.correct != row["math_verify"]] == []
    native = sum(verdict.decided_by == "native" for verdict in verdicts) / len(rows)
    assert native >= (0.96 if name.startswith("responses") else 0.9)


def test_only_what_is_not_sure_goes_to_math_verify(math_verify):
    verdicts = math_verify.check(
        [r"\boxed{2}", r"\boxed{\int_0^2 x dx}", r"\boxed{3}", r"\boxed{\gcd(6, 9)}"], ["2"] * 4
    )
    assert [(v.correct, v.decided_by, v.reward) for v in verdicts] == [
        (True, "native", 1),
        (True, "math-verify", 1),
        (False, "native", 0),
        (False, "math-verify", 0),
    ]


def test_no_worker_starts_until_one_is_needed(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    with Verifier() as verifier:
        assert verifier.check([r"\boxed{2}"], ["2"])[0].correct


def test_without_the_extension_math_is_refused_and_a_users_function_works(monkeypatch):
    monkeypatch.setitem(sys.modules, "fest_fast.verifier._native", None)
    for function in ("math", "math-strict", "math-verify"):
        with pytest.raises(RunError, match=r"not built.*build_ext"):
            Verifier(function)
    with Verifier(OBEY) as verifier:
        assert verifier.check(["1"], [""])[0].correct
    assert rows_read([{"problem": "p", "answer": "3", "solution": r"So \boxed{3}"}])[0]["demo"]


@pytest.mark.parametrize(("function", "fallback"), [("math", "sympy"), ("math-verify", "math-verify")])
def test_a_fallback_that_cannot_load_is_named(tmp_path, monkeypatch, function, fallback):
    (tmp_path / "sympy.py").write_text("raise ImportError('a broken install')")
    monkeypatch.syspath_prepend(tmp_path)
    with (
        Verifier(function) as verifier,
        pytest.raises(RunError, match=rf"{fallback} cannot be loaded.*broken install"),
    ):
        verifier.check([r"\boxed{\int_0^2 x dx}"], ["2"])


def test_a_reward_that_cannot_be_loaded_gives_its_whole_cause_and_place(tmp_path):
    (tmp_path / "judge.py").write_text("raise ImportError('\\nThe judge needs a key')")
    with pytest.raises(InputError, match=r"The judge needs a key \(.*judge.py, line 1"):
        Verifier(f"{tmp_path}/judge.py:grade")


def test_a_problem_is_not_taken_for_a_template_that_opens_the_thinking(verifier):
    assert verifier.check([r"\boxed{1}"], ["1"], problems=["Count the tags: <think>"])[0].correct


def test_a_worker_does_not_outlive_a_killed_trainer(tmp_path):
    """The worker holds a pipe open while it hangs, so the pipe ends when the worker does."""
    os.mkfifo(tmp_path / "alive")
    (tmp_path / "stuck.py").write_text(
        "def hang(path, _):\n    with open(path, 'w'):\n        return 9 ** 9 ** 9 ** 9\n"
    )
    program = (
        "from fest_fast.verifier import Verifier; Verifier('stuck:hang', timeout=1).check(['alive'], [''])"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with (
        subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, env=environment) as trainer,
        open(tmp_path / "alive") as alive,
    ):
        trainer.kill()
        ended, _, _ = select.select([alive], [], [], 120)
        assert ended
        assert alive.read() == ""


def test_a_math_worker_cannot_take_all_the_memory(verifier):
    assert verifier.check([r"\boxed{\int_0^2 x dx}"], ["2"])[0].decided_by == "sympy"
    (worker,) = psutil.Process(verifier._pool._workers[0].process.pid).children()
    assert worker.rlimit(psutil.RLIMIT_DATA) == (2 * 2**30,) * 2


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
    assert verdicts[2].reason == "the worker died with status 7"
    assert re.fullmatch(r"KeyError: 'gold' \(.*rewards\.py, line \d+, in obey\)", verdicts[4].reason)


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
