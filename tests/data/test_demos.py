"""No wrong answer is imitated, or taken for the gold."""

import re

import pytest

from tests.commands import one_step, passing, printed, refusal, rows_and_notes, rows_read, trained_on


def demos_shown(path, *flags):
    rows, notes = printed("data", path, "--json", *flags)
    return [row["demo"] for row in rows if row["demo"]], notes


def rows_with(demos, gold="42"):
    return [{"problem": "p", "answer": gold, "demo": demo} for demo in demos]


@pytest.mark.parametrize(
    "mark", [{"correct": False}, {"is_correct": 0}, {"Correct": "FALSE"}, {"correct": True, "cut_off": True}]
)
def test_a_response_that_is_marked_is_no_demo_but_a_reference_beside_it_is(mark):
    row = {"problem": "p", "answer": 1, "response": "so it is one"}
    rows, _, notes = rows_and_notes([row | mark, row | {"correct": True}])
    assert [row["demo"] for row in rows] == ["", "so it is one"]
    assert notes == ["passed over 1 demos that are marked wrong or cut off"]
    assert rows_read([row | mark | {"solution": "one it is"}])[0]["demo"] == "one it is"


def test_a_demo_is_passed_over_only_if_it_concludes_with_another_answer(save):
    right = [r"\boxed{42}", r"\boxed{\frac{84}{2}}", "The answer is 42.", "Multiply them.", "42, as 6 < 7"]
    wrong = [r"Not 42: \boxed{48}", "so\n#### 48", "Answer: 48", "<answer>48</answer>", "Six sevens are 48."]
    demos, counts = demos_shown(save(rows_with(right + wrong)))
    assert demos == right and "passed over 5 demos whose final answer is wrong" in counts


def test_a_reward_of_ones_own_decides_where_another_answer_is_stated_or_there_is_no_gold(save):
    right = ["42 is <answer>6 * 7</answer>", r"A style that it dislikes: \boxed{42}", "It makes 48"]
    path = save(rows_with([*right, "48 is <answer>6 * 8</answer>"]))
    assert demos_shown(path, "--reward.function", "tests.rewards:starts_right")[0] == right
    path = save([{"problem": "p", "first": "so", "demo": demo} for demo in ("so it is", "not so")])
    assert demos_shown(path, "--reward.function", "tests.rewards:starts_as_in_row")[0] == ["so it is"]


def test_a_demo_that_a_stop_string_would_cut_before_its_answer_is_passed_over(save):
    path = save(rows_with([r"so END \boxed{42}", "so END 42", r"\boxed{42} END so"]))
    demos, counts = demos_shown(path, "--rollout.stop", "END")
    assert demos == [r"\boxed{42} END"] and "passed over 2 demos that rollout.stop would cut" in counts


def test_training_draws_only_right_demos_and_says_when_they_are_too_few(save, tiny_folder, tmp_path):
    rows = [{"problem": f"say {n}", "answer": n, "response": rf"\boxed{{{n % 3}}}"} for n in range(9)]
    data = "--data.problems", save([*rows, rows[0] | {"correct": False}])
    for shots in (3, "all"):
        problems, demos, said = trained_on(tiny_folder, "fest-grpo", *data, "--data.shots", shots)
        assert sorted(demo["answer"] for demo in demos) == ["0", "1", "2"]
    assert len(problems) == 10 and "6 whose final answer is wrong" in said
    line = refusal("train", "fest-grpo", *one_step(tiny_folder, tmp_path / "run"), *data, "--data.shots", 4)
    assert re.search("only 3 demos; passed over 6 whose .*1 demos that are marked wrong", line)


@pytest.mark.parametrize("cells", [{"correct": ["42", 42]}, {"label": 42}, {"reference_answer": "$42$"}])
def test_a_gold_is_not_taken_from_a_solution_that_another_column_contradicts(cells):
    row, (name,) = (
        {"question": "What is 6 times 7?", "solution": r"Six sevens are \boxed{48}."} | cells,
        cells,
    )
    cause = f"row 1: the gold may be '42.*', in {name}, or '48', in solution"
    assert re.search(cause, refusal("data", [row | {"pred": "48"}]))
    assert rows_read([row], "--data.answer_column", name)[0]["answer"].startswith("42")
    asked = row | {"answer": cells[name]}
    assert passing(asked, [r"\boxed{42}", r"\boxed{48}"]) == [r"\boxed{42}"]
    assert rows_read([row | {"solution": r"\boxed{42}"}])[0]["answer"] == "42"


def test_nor_from_one_that_is_marked_wrong():
    rows = [{"problem": "p", "response": rf"\boxed{{{n}}}", "correct": n == 42} for n in (48, 42)]
    assert [row["answer"] for row in rows_read(rows)] == ["42"]


def test_a_column_of_right_answers_that_is_called_correct_marks_nothing():
    rows = [{"problem": "p", "solution": rf"So \boxed{{{n}}}", "correct": n} for n in range(3)]
    assert [row["answer"] for row in rows_read(rows)] == ["0", "1", "2"]
