"""The default grader on the published files."""

import gzip
import json

import pytest

from bench.grader_accuracy import disagreements, hard_cases, on_a_set
from bench.idle_policies import POLICIES
from fest_fast.recipe.schema import Recipe, RewardSettings
from fest_fast.verifier import Verdict
from fest_fast.verifier.grader import Grader, resolve_grading
from tests.data.reading import read_file


@pytest.fixture(scope="module")
def grader():
    with Grader(resolve_grading(Recipe(reward=RewardSettings())).reward) as grader:
        yield grader


def test_hard_cases(grader, shared):
    accepted = hard_cases(grader, shared)
    assert accepted["right_accepted"] >= 100 and accepted["wrong_accepted"] <= 1


@pytest.mark.parametrize(
    "name",
    [
        "amc23",
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("math500", "minerva", "olympiadbench", "mmlu-pro")
        ),
    ],
)
def test_a_policy_that_solves_nothing_gets_no_more_than_the_commonest_gold(grader, shared, name):
    examples = read_file(shared / f"data/eval/{name}.jsonl").examples
    distinct = {tuple(str(x.problem).split()): x for x in examples}
    figures = on_a_set(grader, list(distinct.values()), with_policies=True)
    assert max(figures[kind] for kind in POLICIES) <= figures["its commonest gold"], figures


def test_where_it_differs_from_math_verify_it_is_nearly_always_right(verifier, shared):
    with gzip.open(shared / "verifier/responses.jsonl.gz") as file:
        rows = list(map(json.loads, file))
    ours = verifier.check([row["response"] for row in rows], [row["answer"] for row in rows])
    assert sum(verdict.decided_by == "native" for verdict in ours) >= 0.99 * len(rows)
    theirs = [
        v if row["timed_out"] else Verdict(row["math_verify"], "", 0)
        for row, v in zip(rows, ours, strict=True)
    ]
    found = disagreements({"math": ours, "math-verify": theirs})
    assert found["unlabelled"] == [] and found["rows"] > 80
    assert len(found["math"]["false_accepts"]) <= 1 and len(found["math"]["false_refusals"]) <= 7
