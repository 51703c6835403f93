import json
import re
from pathlib import Path

import pytest

from fest_fast.cli import main

GOOD = {"answer": "9", "response": r"First \boxed{6}, or better \boxed{9}"}


def write(tmp_path, *rows):
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def verify_file(path, function="math"):
    assert main(["verify", str(path), "--reward.function", function]) == 0


def refusal(path, capsys):
    assert main(["verify", str(path)]) == 2
    out, err = capsys.readouterr()
    assert not out
    return err


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    ("function", "correct"), [("math-verify", False), ("math", True), ("math-strict", True)]
)
def test_each_row_comes_out_whole_with_its_verdict(tmp_path, capsys, function, correct):
    rows = [GOOD | {"id": [1, "é"]}, {"answer": "1", "response": r"\boxed{1}", "correct": "stale"}]
    assert main(["verify", str(write(tmp_path, *rows)), "--reward.function", function]) == 0
    assert printed(capsys) == [
        rows[0] | {"correct": correct, "decided_by": "native"},
        rows[1] | {"correct": True, "decided_by": "native"},
    ]


@pytest.mark.parametrize(
    ("cells", "flags", "is_cleaned"),
    [({}, [], False), ({}, ["--data.clean_answers", "true"], True), ({"problem": "p"}, [], True)],
)
def test_a_gold_is_cleaned_as_in_training_or_the_user_is_told(tmp_path, capsys, cells, flags, is_cleaned):
    rows = [cells | {"answer": "3√2", "response": rf"\boxed{{{given}}}"} for given in ("3", r"3\sqrt{2}")]
    assert main(["verify", str(write(tmp_path, *rows)), "--reward.function", "math-verify", *flags]) == 0
    out, err = capsys.readouterr()
    assert [json.loads(line)["correct"] for line in out.splitlines()] == [not is_cleaned, is_cleaned]
    assert ("2 golds are graded as written" in err) != is_cleaned


def test_an_answer_may_be_a_json_number(tmp_path, capsys):
    pairs = [(27, "27"), (27.0, "27"), (2e-05, "0.00002")]
    verify_file(write(tmp_path, *({"answer": answer, "response": text} for answer, text in pairs)))
    assert [row["correct"] for row in printed(capsys)] == [True] * 3


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"answer": "1", "output": "1"}, r'there is no "response" \(it has "answer", "output"\)'),
        ({"response": "1"}, 'there is no "answer"'),
        ({"answer": "1", "response": None}, '"response" must be text, not null'),
        ({"answer": True, "response": "1"}, '"answer" must be text or a number, not true'),
        ({"answer": float("nan"), "response": "1"}, '"answer" must be text or a number, not NaN'),
    ],
)
def test_a_bad_row_is_named_before_anything_is_printed(tmp_path, capsys, row, cause):
    assert re.search(f"rows.jsonl, row 2: {cause}", refusal(write(tmp_path, GOOD, row), capsys))


def test_an_empty_file_is_refused(tmp_path, capsys):
    assert "has no rows" in refusal(write(tmp_path), capsys)


def test_rows_without_a_verdict_are_explained_on_stderr(tmp_path, capsys):
    rows = [{"answer": "gold", "response": response} for response in ("1", "raise")]
    verify_file(write(tmp_path, *rows), "tests.rewards:obey")
    out, err = capsys.readouterr()
    assert [json.loads(line)["decided_by"] for line in out.splitlines()] == ["function", "error"]
    assert err.startswith("1 of 2 rows got no verdict; the first is row 2: KeyError: 'gold' (")


def test_a_row_with_a_problem_or_options_is_graded_as_in_training(tmp_path, capsys):
    options = {"options": ["3", "4"], "answer": "B"}
    rows = [
        options | {"problem": "Which is even?", "response": "The answer is B"},
        options | {"response": "ANSWER: A"},
        {
            "question": "How many?",
            "answer": "So 500 + 500\n#### 1,000",
            "response": r"\boxed{1000}",
            "demo": 5,
        },
        GOOD | {"prompt": None, "response": "9"},
    ]
    verify_file(write(tmp_path, *rows))
    verdicts = [(row["correct"], row["decided_by"]) for row in printed(capsys)]
    assert verdicts == [(True, "letter"), (False, "letter"), (True, "native"), (True, "native")]


def test_a_reward_of_ones_own_gets_the_row_and_shows_its_parts(tmp_path, capsys):
    path = write(tmp_path, {"response": "a b", "Wanted": 2}, {"response": "a", "Wanted": 2})
    flags = ["--reward.function", "tests.rewards:graded_by_row", "--reward.right_at", "0.9"]
    assert main(["verify", str(path), *flags]) == 0
    verdicts = [(row["correct"], row["reward"], row["parts"]) for row in printed(capsys)]
    assert verdicts == [(True, 0.95, {"words": 2}), (False, 0.05, {"words": 1})]


def test_a_data_files_row_has_the_gold_that_training_gives_any_reward(tmp_path, capsys):
    rows = [
        {"Question": "q", "Answer": 3.0, "response": "3"},
        {"question": "q", "final_answer": "So 1 + 2\n#### 3", "response": "3"},
        {"prompt": [{"role": "user", "content": "q"}], "reward_model": {"ground_truth": 3}, "response": "3"},
        {"problem": "Which?", "options": ["x", "y"], "answer": "y", "response": "B"},
    ]
    for row in rows:
        for function in ("math", "operator:eq"):
            verify_file(write(tmp_path, row), function)
            assert printed(capsys)[0]["correct"], (row, function)


def test_every_known_fault_of_grading_is_mended(capsys):
    verify_file(Path(__file__).with_name("grading.jsonl"))
    rows = printed(capsys)
    assert len(rows) == 51 and [row for row in rows if row["correct"] != row["should_be"]] == []


def test_a_gold_may_be_boxed_in_a_solution_but_never_in_the_response(tmp_path, capsys):
    solved = {"problem": "How far?", "solution": r"It is $\boxed{3e8}$ m."}
    verify_file(
        write(
            tmp_path,
            solved | {"response": "300000000", "correct": False},
            solved | {"response": r"\boxed{3}"},
        )
    )
    assert [row["correct"] for row in printed(capsys)] == [True, False]
    unsolved = {"problem": "How far?", "response": r"\boxed{3}"}
    assert 'there is no "answer"' in refusal(write(tmp_path, unsolved), capsys)


@pytest.mark.parametrize(
    ("cells", "response", "correct"),
    [
        ({"answer": "5 minutes"}, r"\boxed{5 \text{ hours}}", False),
        ({"answer": "5 minutes"}, r"\boxed{5}", True),
        ({"answer": [3, 1, 2]}, r"\boxed{1, 2, 3}", False),
        ({"answer": [3, 1, 2]}, r"\boxed{3, 1, 2}", True),
        ({"answer": ["3", "1"]}, r"\boxed{1, 3}", True),
        ({"answer": "5", "prompt": "Find it.<think>\n"}, r"\boxed{5}", False),
        ({"answer": "5", "prompt": "Find it.<think>\n"}, r"</think>\boxed{5}", True),
    ],
)
def test_a_golds_unit_and_order_and_a_prompt_that_opens_the_thinking_count(
    tmp_path, capsys, cells, response, correct
):
    verify_file(write(tmp_path, {"problem": "Find it.", "response": response} | cells))
    assert printed(capsys)[0]["correct"] == correct


def test_a_reward_gets_an_evaluations_whole_conversation(tmp_path, capsys):
    turn = {"role": "assistant", "content": GOOD["response"]}
    dialogue = [turn, {"role": "user", "content": "Sure?"}, turn]
    row = GOOD | {"problem": "p", "dialogue": dialogue, "response_mask": [1]}
    verify_file(write(tmp_path, row, GOOD), "tests.agents:by_turns")
    assert [each["reward"] for each in printed(capsys)] == [2, 1]
    verify_file(write(tmp_path, row | {"decided_by": "environment", "failure": "KeyError"}, row, row))
    assert [each["correct"] for each in printed(capsys)] == [False, True, True]
