"""The difference in accuracy, as the command prints it and the page shows it."""

import numpy as np
import pytest
from pytest import approx

from fest_fast.cli import main

from .folders import write_evaluation, write_run


@pytest.fixture
def printed(tmp_path, capsys):
    """The command's lines about each run after the first."""

    def report(*folders):
        assert main(["report", *map(str, folders), "--out", str(tmp_path / "report.html")]) == 0
        return [line.strip() for line in capsys.readouterr().out.splitlines() if "b: " in line]

    return report


def pair(tmp_path, first, second, **changes):
    return write_evaluation(tmp_path / "a", first), write_evaluation(tmp_path / "b", second, **changes)


def test_the_interval_is_that_of_a_plain_paired_bootstrap(show, tmp_path):
    generator = np.random.default_rng(1)
    before = {"small": generator.integers(0, 5, 30), "large": generator.integers(0, 5, 300)}
    after = {
        name: (right + generator.integers(-1, 3, len(right))).clip(0, 4) for name, right in before.items()
    }
    # In another order, so that only the ids can pair them.
    shuffled = {
        name: {f"p{n}": int(r[n]) for n in generator.permutation(len(r))} for name, r in after.items()
    }
    page = show(*pair(tmp_path, {name: right.tolist() for name, right in before.items()}, shuffled))

    def assert_shown(column, mean, draws, points):
        cells = page.table("difference .ranking")["b"] | page.table("difference .benchmarks")["b"]
        shown, low, _, high, *_ = cells[column].split()
        assert shown == f"{mean:+.1f}"
        assert [float(low), float(high)] == approx(np.quantile(draws, [0.025, 0.975]), abs=points)

    gains = {name: 100 * (after[name] - before[name]) / 4 for name in before}
    draws = {name: generator.choice(gain, (20_000, len(gain))).mean(1) for name, gain in gains.items()}
    for name, gain in gains.items():
        assert_shown(name, gain.mean(), draws[name], points=1)
    mean = (gains["small"].mean() + gains["large"].mean()) / 2
    assert_shown("from a", mean, sum(draws.values()) / 2, points=0.3)
    assert page.texts(".caveat") == []


def test_only_problems_that_both_have_count(printed, tmp_path):
    first, second = {"sums": {"x": 4, "y": 1, "z": 2}, "only here": [4]}, {"sums": {"y": 8, "z": 4, "w": 0}}
    assert printed(*pair(tmp_path, first, second, samples=8, suite="other")) == [
        "b: +37.5 (+0.0 to +75.0 over problems) on sums; "
        "not the same suite: 2 problems in common, of 3 and 4; 8 samples a problem against 4"
    ]


@pytest.mark.parametrize(
    ("second", "changes", "reason"),
    [
        ({"sums": [1]}, {"max_tokens": 9}, "max_tokens 9, not 64"),
        ({"sums": [1]}, {"reward": "math-strict"}, "reward 'math-strict', not 'math'"),
        ({"sums": [1]}, {"grader": "math v2"}, "it was evaluated with grader 'math v2', not 'math-verify'"),
        ({"sums": [1]}, {"system_prompt": "Think."}, "system_prompt 'Think.', not ''"),
        ({"sums": [1]}, {"tools": ["python"]}, "tools ['python'], not []"),
        ({"exam": [1]}, {}, "share no problem"),
        ({"sums": {"another": 1}}, {}, "share no problem"),
    ],
)
def test_unlike_evaluations_give_no_figure(printed, tmp_path, second, changes, reason):
    (line,) = printed(*pair(tmp_path, {"sums": [0]}, second, suite="other", **changes))
    assert line.startswith("b: not comparable: ") and reason in line


def test_each_shared_suite_is_compared_at_its_newest(show, tmp_path):
    first, second, bare = (write_run(tmp_path / name) for name in "abc")
    for run, step, right in ((first, 9, 4), (first, 10, 1), (second, 0, 0), (second, 5, 2)):
        write_evaluation(run / f"evals/{step}", {"sums": [right]})
    for run, right in ((first, 4), (second, 0)):
        write_evaluation(run / "evals/5-hash", {"sums": [right], "exam": [right]}, suite="full")
    page = show(first, second, bare)
    assert [[row[0], row[3]] for row in page.rows("difference .ranking")] == [
        ["runs", "from a"],
        ["b best at step 5 step 5 against step 10", "+25.0 all problems alike"],
        ["a at step 10", ""],
        ["runs", "from a"],
        ["a best at step 5", ""],
        ["b at step 5", "-100.0 all problems alike"],
    ]
    assert page.texts("#difference .warning") == ["c is not comparable: it has no finished evaluation."]


def test_those_that_the_first_cannot_be_compared_with_are_still_ranked(show, tmp_path):
    hot = write_evaluation(tmp_path / "hot", {"sums": [4] * 9}, suite="hot", temperature=1.0)
    page = show(
        write_run(tmp_path / "bare"), hot, *pair(tmp_path, {"sums": [0] * 9}, {"sums": [1, 2, 3] * 3})
    )
    assert page.texts(".verdict") == [
        "b is best, at 50.0%, by more than the choice of problems explains; other seeds may differ."
    ]


def test_math_with_no_recorded_grader_is_paired_with_math_verify(printed, tmp_path):
    folders = pair(tmp_path, {"sums": [0]}, {"sums": [1]}, reward="math-verify", grader="math-verify")
    assert printed(*folders) == ["b: +25.0 (all problems alike) on sums"]
