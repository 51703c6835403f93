"""Evaluation problems are found among those to train on, however each file words its instruction."""

import pytest

from tests.commands import sections

STEPS = "{} Think step by step, and box the answer."
WRAPPED = "Solve the following problem.\n\n{}\n\nPut your answer on its own line."


def rows(wording, numbers, problem="What is {0} times {0}?", **more):
    return [{"problem": wording.format(problem.format(n)), "answer": n, **more} for n in numbers]


@pytest.fixture
def found(save):
    def count(evaluated, *files, flags=()):
        names = [save(each, f"{n}.jsonl") for n, each in enumerate(files)]
        shown = sections(*names, "--eval", path := save(evaluated), *flags)
        return int(shown[f"Overlap with {path}"].split()[0])

    return count


@pytest.mark.parametrize(("ours", "theirs"), [(STEPS, "{}"), ("{}", STEPS), (WRAPPED, STEPS)])
@pytest.mark.parametrize("flags", [(), ("--data.problem_format", "Q: {problem} A:")])
def test_problems_that_begin_alike_under_either_files_instruction(found, ours, theirs, flags):
    assert found(rows(theirs, range(6, 12)), rows(ours, range(9)), flags=flags) == 3


def test_an_instruction_of_one_file_or_one_source_among_several(found):
    worded, plain = rows(STEPS, range(9), data_source="a"), rows("{}", range(20, 29), data_source="b")
    assert found(rows("{}", range(6, 12)), worded + plain) == 3
    assert found(rows("{}", range(6, 12)), rows(STEPS, range(9)), rows("{}", range(20, 29))) == 3


@pytest.mark.parametrize("wording", ["Work out the {} of {{}}", "Give the {} of these numbers: {{}}"])
def test_two_tasks_on_the_same_numbers_share_nothing(found, wording):
    ours, theirs = (rows(wording.format(task), range(9), "{0} and {0}") for task in ("sum", "product"))
    assert found(theirs, ours) == 0


def test_one_question_under_two_contexts_is_two_problems(found):
    ours, theirs = (rows(f"Work modulo {modulus}. {{}}", range(3, 9)) for modulus in (7, 11))
    assert found([row | {"answer": -1} for row in theirs], ours) == 0


@pytest.mark.parametrize(("ours", "theirs"), [(STEPS, "{}"), ("{}", STEPS)])
def test_an_instruction_between_a_question_and_its_options(found, ours, theirs):
    def with_options(wording, numbers):
        return [row | {"choices": [row["answer"], -1], "answer": "A"} for row in rows(wording, numbers)]

    assert found(with_options(theirs, range(6, 12)), with_options(ours, range(9))) == 3
