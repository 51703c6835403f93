"""What is read from the folders, and what is refused."""

import gzip
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fest_fast.cli import main
from fest_fast.report.axes import linear_axis, log_axis
from tests.trainer.runs import ENVIRONMENT

from .folders import rollout_group, write_evaluation, write_lines, write_run


def refusal(capsys, *arguments):
    assert main(["report", *map(str, arguments)]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    return message


def test_it_writes_the_page_without_torch(tmp_path):
    write_evaluation(write_run(tmp_path / "run") / "evals/1", {"sums": [0, 1]})
    write_evaluation(tmp_path / "base", {"sums": [0, 0]})
    code = "import sys, fest_fast.cli as c; c.main(['report', 'base', 'run']); print('torch' in sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert result.stdout.splitlines() == [
        "accuracy against base, at the newest evaluations, in points (95% interval)",
        "  run: +12.5 (+0.0 to +25.0 over problems) on sums",
        "run is best, at 12.5%, but cannot be told from base",
        "wrote report.html",
        "False",
    ]
    assert (tmp_path / "report.html").read_text().startswith("<!doctype html>")


def test_names_are_short_and_distinct(show, tmp_path, monkeypatch):
    for name in ("a/run", "b/run", "b/other"):
        write_run(tmp_path / name)
    write_evaluation(tmp_path / "a/run/evals/0", {"sums": [1]})
    monkeypatch.chdir(tmp_path / "b/other")
    page = show(".", "../../a/run/", "../run", tmp_path / "b/other", "../../a/run/evals/0")
    assert page.texts(".legend span") == ["b/other", "a/run", "b/run", "a/run/evals/0"]
    assert show(".", "../run").texts(".legend span") == ["other", "run"]


def test_only_the_ends_of_the_first_and_last_rollout_files_are_read(show, tmp_path):
    run = write_run(tmp_path / "run")
    for step in (2, 10):
        rows = [
            row
            for n in range(7)
            for row in rollout_group(
                n, {"half": 0.5, "right": 1, "wrong": 0, "again": 1}, prompt=f"{step}.{n}"
            )
        ]
        rows[14] = "not a rollout"
        write_lines(run / f"rollouts/{step}.jsonl", rows)
    (run / "rollouts/9.jsonl").write_text("not JSON\n")
    plain = run / "rollouts/10.jsonl"
    plain.with_suffix(".jsonl.gz").write_bytes(gzip.compress(plain.read_bytes() + b'\n{"half writ'))
    plain.unlink()
    page, prompts = show(run), [f"{step}.{n}" for step in (2, 10) for n in (0, 1, 5, 6)]
    assert page.texts("#samples h3") == ["Step 2", "Step 10"]
    assert page.texts("pre") == [text for prompt in prompts for text in (prompt, "7", "right", "wrong")]
    assert page.texts("#samples h4")[::4] == ["problems · 2 of 4 right"] * 8


def test_a_long_response_keeps_its_answer(show, tmp_path):
    run, text = write_run(tmp_path / "run"), "First, " + "so " * 9000 + r"\boxed{7}"
    write_lines(run / "rollouts/1.jsonl", rollout_group(0, {text: 1}))
    left_out = f"{len(text) - 1600:,} characters left out"
    assert show(run).texts(".response pre") == [text[:800] + left_out + text[-800:]]


@given(st.lists(st.floats(-(2.0**120), 2.0**120, width=32), min_size=1))
def test_an_axis_holds_any_values_under_distinct_labels(values):
    sizes = [abs(value) for value in values if value] or [1]
    for axis, held in ((linear_axis(values), values), (log_axis(sizes), sizes)):
        assert all(0 <= axis.place(value, 0, 100) <= 100 for value in held)
        assert 2 <= len({f"{tick:g}" for tick in axis.ticks}) == len(axis.ticks) <= 8


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("metrics.jsonl", b'{"step": 1}\n{"step\n{"step": 3}\n', ", row 2 is damaged"),
        ("metrics.jsonl", b'{"step": "\xff"}\n', ", row 1 is damaged"),
        ("metrics.jsonl", b'{"reward": 1}', ", row 1: step: Field required"),
        ("metrics.jsonl", b"[1]\n", ", row 1: Input should be"),
        ("metrics.jsonl", b'{"step": 1, "reward": "high"}\n', ", step 1: reward is not a number"),
        ("recipe.toml", b"method = ", " cannot be read as UTF-8 TOML"),
        ("recipe.toml", None, " cannot be read: No such file"),
        ("evals/1/results.json", b"{", " is damaged"),
        ("evals/1/results.json", b"[]", ": Input should be"),
        ("evals/1/results.json", b'{"format": 2}', ": format: Input should be 1"),
        ("rollouts/1.jsonl", b'{"stream": "demos", "group": 0, "answer": 7}\n', ", row 1: answer: Input"),
        ("rollouts/1.jsonl.gz", gzip.compress(b"{}\n" * 9, mtime=0)[:-9], " is damaged"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, capsys, name, content, cause):
    path, out = write_run(tmp_path / "run") / name, tmp_path / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink() if content is None else path.write_bytes(content)
    assert f"{path}{cause}" in refusal(capsys, tmp_path / "run", "--out", out)
    assert not out.exists()


def test_wrong_arguments_are_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run")
    write_lines(tmp_path / "begun/responses.jsonl", [])
    write_evaluation(tmp_path / "impossible", {"sums": [5, 0]})
    assert "missing\\x1b is not a folder" in refusal(capsys, "run", "missing\x1b")
    assert "neither a run's metrics.jsonl nor" in refusal(capsys, ".")
    assert "begun is an unfinished evaluation" in refusal(capsys, "begun")
    assert "more right responses than samples" in refusal(capsys, "impossible")
    for flag, suffix in {"--out": ".html", "--csv": ".csv", "--latex": ".tex"}.items():
        assert f"must name a file that ends in {suffix}" in refusal(capsys, "run", flag, "run/metrics.jsonl")
    assert "no run has a finished evaluation" in refusal(capsys, "run", "--csv", "table.csv")
    assert "no run has an evaluation at 5 steps" in refusal(capsys, "run", "--at", "5")
    assert "run: the metrics of step 1 do not tell its hours" in refusal(capsys, "run", "--against", "hours")
    assert not list(tmp_path.glob("*.*"))
    assert "cannot be written" in refusal(capsys, "run", "--out", "run/recipe.toml/page.html")
