import json
from itertools import combinations
from statistics import fmean

import numpy as np
import pytest

from fest_fast.cli import main
from fest_fast.evaluation.statistics import interval, pass_at
from tests.tiny import tiny_tokenizer
from tests.trainer.runs import json_lines

from .parrot import save_parrot
from .test_command import results, words, write


@pytest.fixture
def score(tmp_path):
    """The results, if each benchmark lists how many of each problem's 4 samples are right."""
    model = save_parrot(tmp_path / "model", tiny_tokenizer(), ["say", "so"])

    def scored(**benchmarks):
        files = [write(tmp_path / f"{name}.jsonl", range(len(x))) for name, x in benchmarks.items()]
        command = words(model, *files, "--samples 4 --engine transformers --out", out := tmp_path / "out")
        assert main(command) == 0
        rows = json_lines(out / "responses.jsonl")
        for row in rows:
            is_right = row["sample"] < benchmarks[row["benchmark"]][int(row["answer"])]
            row |= {"response": row["answer"] if is_right else "-1", "response_ids": []}
        (out / "responses.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        assert main(command) == 0  # which grades them again
        return results(out)

    return scored


@pytest.mark.parametrize("right", range(7))
def test_pass_at_k_is_the_mean_over_every_choice_of_k_samples(right):
    samples = [True] * right + [False] * (6 - right)
    for k in range(1, 7):
        assert pass_at(k, right, 6) == pytest.approx(fmean(map(any, combinations(samples, k))))


def test_the_mean_gives_each_benchmark_the_same_weight(score):
    results = score(small=[4], large=[0, 1, 2, 0])
    large = results["benchmarks"]["large"]
    assert (large["problems"], large["avg"], large["pass"], large["length"]) == (4, 3 / 16, 0.5, 3)
    assert large["pass_at"] == pytest.approx({"1": 3 / 16, "2": (1 / 2 + 5 / 6) / 4, "4": 0.5})
    assert list(large["right"].values()) == [0, 1, 2, 0]
    assert (results["mean"]["avg"], results["mean"]["pass"]) == ((1 + 3 / 16) / 2, 0.75)


def test_an_interval_is_over_problems_and_not_over_samples(score):
    low, high = score(one=[0, 4] * 200)["mean"]["avg_interval"]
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
