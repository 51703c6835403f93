"""`make gpu`, with parts that need no GPU."""

import fcntl
import importlib
import json
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "bench/results"
NOTE = "open('order', 'a').write('{} ')\n"
FILES = {
    "conftest.py": "def pytest_addoption(parser): parser.addoption('--skip-after')",  # ours imports torch
    "test_some.py": f"""
import pytest
def test_right(): {NOTE.format("tests")}
@pytest.mark.parametrize("n", range(7))
def test_wrong(n): assert n + 1 == n
def test_absent(): pytest.skip("needs a newer torch")
def test_broken(no_such_fixture): pass
""",
    "crash.py": NOTE.format("crash")
    + "open('out/cut.xml', 'w').write('<a')\nraise MemoryError('it is full')",
    "results.py": NOTE.format("results")
    + f"import shutil\nfor x in 'kernels', 'step': shutil.copy(f'{RESULTS}/{{x}}-cpu.json', 'out')",
    "litter.py": "for n in range(8): open(f'out/{n}.png', 'w')",
    # It and its child share a lock, and heed no interrupt.
    "hang.py": """
import fcntl, os, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX)
os.fork()
signal.pause()
""",
}


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), *sys.path]))
    for name, text in FILES.items():
        Path(name).write_text(text)
    Path("out").mkdir()
    return importlib.import_module("gpu_parts")


def run(gpu, minutes=8, **parts):
    passed = gpu.run(parts, Path("out"), dict.fromkeys(parts, minutes))
    return passed, Path("out/summary.txt").read_text()


def test_figures_come_first_and_the_summary_tells_all_that_happened_in_this_run(gpu, capsys):
    Path("out/tests-earlier.xml").write_text("<testsuites/>")
    passed, text = run(gpu, first=gpu.Part("crash", {"some": ["test_some.py"]}), second=gpu.Part("results"))
    assert not passed and capsys.readouterr().out.endswith(text) and "earlier" not in text
    assert Path("order").read_text() == "crash results tests "
    for expected in (
        "first: FAILED: crash: MemoryError: it is full",
        "first: FAILED: the tests of some: exit status 1",
        "second: passed",
        "tests-some.xml: 1 passed, 8 failed, 1 skipped",
        *(f"FAILED test_some.test_wrong[{n}]: assert ({n} + 1) == {n}" for n in range(7)),
        "1 skipped: needs a newer torch",
        "cut.xml: cannot be read",
        "\n  grpo_loss, tokens 1024, width 1536, vocab 32000: ",
        "\n  fest-grpo: fest-fast ",
        "not run: verl",
    ):
        assert expected in text


def test_each_lever_of_the_overnight_recipe_has_a_part(gpu):
    from bench.overnight import levers

    assert set(gpu.BESIDE_PAPER) == {"overnight", *levers()}
    assert levers()["w_baseline"].keys() == {"loss.w_baseline", "rollout.demo_prompts"}


def test_missing_wheels_are_named(gpu):
    passed, text = run(gpu, figures=gpu.Part("results"))
    assert passed and ".whl/ has no wheels" in text
    Path(".whl").mkdir()
    Path(".whl/some.whl").touch()
    assert ".whl" not in run(gpu, figures=gpu.Part("results"))[1]


def test_a_part_is_held_to_its_time_and_its_number_of_files(gpu):
    passed, text = run(gpu, 0.05, hanging=gpu.Part("hang"))
    assert not passed and "hanging: FAILED: hang: stopped at the part's time limit" in text
    with open("lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # free only when both have ended
    assert "litter: FAILED: it wrote 8 files and the summary" in run(gpu, litter=gpu.Part("litter"))[1]


def test_tests_that_there_is_no_time_for_are_counted(gpu, monkeypatch):
    Path("conftest.py").write_text("from tests.conftest import pytest_addoption, pytest_runtest_setup")
    monkeypatch.setattr(gpu, "_LAST_TEST_STARTS", 0)
    assert "10 skipped: the part's time ran out" in run(gpu, late=gpu.Part(tests={"a": ["test_some.py"]}))[1]


def test_the_whole_step_is_first_and_never_skipped_and_a_failure_stops_no_other_part(tmp_path, monkeypatch):
    from bench import step

    def rows_after(flags):
        with pytest.raises(SystemExit, match="failed: whole"):
            step.main(f"--out {tmp_path} --shrink 48 {flags}".split())
        return [
            (x["name"], x["not_run"]) for x in json.loads(next(tmp_path.glob("*.json")).read_text())["rows"]
        ]

    monkeypatch.setattr(step.runs, "whole_step", lambda *_: 1 / 0)
    first, *others = rows_after("--minutes 0")
    assert first == ("whole", "ZeroDivisionError: division by zero")
    assert [why for _, why in others] == ["--minutes ran out"] * 5
