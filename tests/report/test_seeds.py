"""The statistics over seeds, against tables of Student's t and sums done by hand."""

from math import inf, sqrt

import pytest
from pytest import approx

from fest_fast import InputError
from fest_fast.report.seeds import costs, difference, mean_and_margin, unpaired_difference, value_at


def test_the_margin_is_students():
    assert mean_and_margin([1, 2, 3, 4, 5]) == approx((3, 2.7764 * sqrt(0.5)), abs=1e-4)
    assert mean_and_margin([0, 2]) == approx((1, 12.7062), abs=1e-4)
    assert mean_and_margin([7]) == (7, inf)


def test_pairing_takes_out_what_the_seeds_share():
    a, b = [11, 22, 33], [10, 20, 30]
    assert difference(a, b) == approx((2, 4.3027 / sqrt(3)), abs=1e-4)
    assert unpaired_difference(a, b)[1] > 20
    with pytest.raises(ValueError, match="shorter"):
        difference(a, b[:2])


def test_welchs_freedom_lies_between_the_smaller_groups_and_both():
    assert unpaired_difference([1, 2, 3], [0, 1, 2]) == approx((1, 2.7764 * sqrt(2 / 3)), abs=1e-4)
    assert unpaired_difference([1, 2, 3], [1] * 9) == approx((1, 4.3027 / sqrt(3)), abs=1e-4)
    assert unpaired_difference([1, 2, 3], [1]) == (1, inf)
    assert unpaired_difference([2, 2], [1, 1]) == (1, 0)


def test_costs_add_up_without_evaluations():
    lines = [
        {"step": 5, "tokens": 100, "seconds": 5400, "seconds/eval": 3600},
        {"step": 6, "tokens": 50, "seconds": 3600},
    ]
    assert costs(lines, "steps") == {4: 4, 5: 5, 6: 6}
    assert costs(lines, "tokens") == {4: 0, 5: 100, 6: 150}
    assert costs(lines, "hours") == {4: 0, 5: 0.5, 6: 1.5}
    assert costs([], "tokens") == {0: 0}


def test_an_older_runs_tokens_are_estimated_or_refused():
    settings = {"rollout.prompts": 2, "rollout.demo_prompts": 3, "rollout.group_size": 4}
    line = {"step": 1, "problems/length": 10, "problems/resampled": 1, "demos/length": 100}
    assert costs([line], "tokens", settings)[1] == (2 + 1) * 4 * 10 + 3 * (4 + 1) * 100
    with pytest.raises(InputError, match="step 1 do not tell its tokens"):
        costs([{"step": 1}], "tokens", settings)


def test_a_curve_is_read_between_its_points_and_never_beyond():
    curve = [(10, 1), (20, 3), (40, 2)]
    assert [value_at(curve, cost) for cost in (9, 10, 15, 20, 35, 40, 41)] == [None, 1, 2, 3, 2.25, 2, None]
    assert (value_at([(5, 7)], 5), value_at([], 0)) == (7, None)
