import numpy as np
import pytest
from pytest import approx

from fest_fast.report.comparison import compare
from fest_fast.report.runs import read_runs

from .folders import write_evaluation, write_run


def compared(tmp_path, first, second, **changes):
    folders = write_evaluation(tmp_path / "a", first), write_evaluation(tmp_path / "b", second, **changes)
    return compare(read_runs(list(map(str, folders))))


def test_the_interval_is_that_of_a_plain_paired_bootstrap(tmp_path):
    generator = np.random.default_rng(1)
    before = {"small": generator.integers(0, 5, 30), "large": generator.integers(0, 5, 300)}
    after = {
        name: (right + generator.integers(-1, 3, len(right))).clip(0, 4) for name, right in before.items()
    }
    # In another order, so that only the ids can pair them.
    shuffled = {
        name: {f"p{n}": int(r[n]) for n in generator.permutation(len(r))} for name, r in after.items()
    }
    (found,) = compared(tmp_path, {name: right.tolist() for name, right in before.items()}, shuffled).made

    gains = {name: (after[name] - before[name]) / 4 for name in before}
    draws = {name: generator.choice(gain, (20_000, len(gain))).mean(1) for name, gain in gains.items()}
    for name, gain in gains.items():
        assert found.benchmarks[name].mean == approx(gain.mean())
        assert found.benchmarks[name].interval == approx(np.quantile(draws[name], [0.025, 0.975]), abs=0.01)
    assert found.mean.mean == approx((gains["small"].mean() + gains["large"].mean()) / 2)
    assert found.mean.interval == approx(np.quantile(sum(draws.values()) / 2, [0.025, 0.975]), abs=0.003)
    assert found.caveats == []


def test_only_problems_that_both_have_count(tmp_path):
    first = {"sums": {"x": 4, "y": 1, "z": 2}, "only here": [4]}
    (found,) = compared(tmp_path, first, {"sums": {"y": 8, "z": 4, "w": 0}}, samples=8, suite="other").made
    assert (list(found.benchmarks), found.mean.problems, found.mean.mean) == (["sums"], 2, (0.75 + 0) / 2)
    assert found.caveats == [
        "not the same suite: 2 problems in common, of 3 and 4",
        "8 samples a problem against 4",
    ]


@pytest.mark.parametrize(
    ("second", "changes", "reason"),
    [
        ({"sums": [1]}, {"max_tokens": 9}, "max_tokens 9, not 64"),
        ({"sums": [1]}, {"reward": "math-strict"}, "reward 'math-strict', not 'math'"),
        ({"sums": [1]}, {"system_prompt": "Think."}, "system_prompt 'Think.', not ''"),
        ({"exam": [1]}, {}, "share no problem"),
        ({"sums": {"another": 1}}, {}, "share no problem"),
    ],
)
def test_unlike_evaluations_give_no_figure(tmp_path, second, changes, reason):
    comparisons = compared(tmp_path, {"sums": [0]}, second, suite="other", **changes)
    (given,) = comparisons.refused.values()
    assert reason in given and not comparisons.made


def test_each_shared_suite_is_compared_at_its_newest(tmp_path):
    first, second, bare = (write_run(tmp_path / name) for name in "abc")
    for run, step, right in ((first, 9, 4), (first, 10, 1), (second, 0, 0), (second, 5, 2)):
        write_evaluation(run / f"evals/{step}", {"sums": [right]})
    for run, right in ((first, 4), (second, 0)):
        write_evaluation(run / "evals/5-hash", {"sums": [right], "exam": [right]}, suite="full")
    comparisons = compare(read_runs([str(first), str(second), str(bare)]))
    assert [(each.mean.mean, each.caveats) for (each,) in comparisons.by_baseline()] == [
        (0.25, ["step 5 against step 10"]),
        (-1, []),
    ]
    assert list(comparisons.refused.values()) == ["it has no finished evaluation"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"grader": "math v2"}, "it was evaluated with grader 'math v2', not 'math-verify'"),
        ({"reward": "math-verify", "grader": "math-verify"}, None),
    ],
)
def test_a_releases_math_is_paired_with_math_verify_and_not_with_todays(tmp_path, changes, reason):
    comparisons = compared(tmp_path, {"sums": [0]}, {"sums": [1]}, suite="other", **changes)
    assert list(comparisons.refused.values()) == [reason] * bool(reason)
    assert len(comparisons.made) == (not reason)
