from itertools import combinations
from statistics import fmean

import numpy as np
import pytest

from fest_fast.evaluation.scores import score
from fest_fast.evaluation.statistics import interval, pass_at


def rows(**benchmarks):
    """Each benchmark lists how many of each problem's 4 samples are right."""
    extra = {"tokens": 3, "cut_off": False, "decided_by": "native"}
    return [
        {
            "benchmark": name,
            "problem_id": str(problem),
            "correct": sample < right,
            "reward": float(sample < right),
            **extra,
        }
        for name, counts in benchmarks.items()
        for problem, right in enumerate(counts)
        for sample in range(4)
    ]


@pytest.mark.parametrize("right", range(7))
def test_pass_at_k_is_the_mean_over_every_choice_of_k_samples(right):
    samples = [True] * right + [False] * (6 - right)
    for k in range(1, 7):
        assert pass_at(k, right, 6) == pytest.approx(fmean(map(any, combinations(samples, k))))


def test_the_mean_gives_each_benchmark_the_same_weight():
    results = score(rows(small=[4], large=[0, 1, 2, 0]), 4)
    large = results["benchmarks"]["large"]
    assert (large["problems"], large["avg"], large["pass"], large["length"]) == (4, 3 / 16, 0.5, 3)
    assert large["pass_at"] == pytest.approx({"1": 3 / 16, "2": (1 / 2 + 5 / 6) / 4, "4": 0.5})
    assert large["right"] == {"0": 0, "1": 1, "2": 2, "3": 0}
    assert (results["mean"]["avg"], results["mean"]["pass"]) == ((1 + 3 / 16) / 2, 0.75)


def test_an_interval_is_over_problems_and_not_over_samples():
    low, high = score(rows(one=[0, 4] * 200), 4)["mean"]["avg_interval"]
    assert (low, high) == pytest.approx((0.5 - 1.96 * 0.5 / 20, 0.5 + 1.96 * 0.5 / 20), abs=0.004)


def test_intervals_cover_the_truth_about_95_times_in_100():
    draw, covered = np.random.default_rng(0), 0
    for _ in range(200):
        low, high = interval([draw.binomial(8, draw.beta(1, 3, size)) / 8 for size in (40, 200)])
        covered += low <= 0.25 <= high
    assert 180 <= covered <= 198


def test_no_right_answer_is_not_certainty():
    assert interval([[0.0] * 30]) == pytest.approx((0, 0.1157), abs=1e-4)
    assert interval([[1.0] * 30]) == pytest.approx((0.8843, 1), abs=1e-4)
