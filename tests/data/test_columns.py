"""Which column each part of an example is taken from."""

import re

import pytest

from tests.commands import refusal, rows_and_notes, rows_read, sections, trained_on


def example(problem, answer, demo=""):
    return {"problem": problem, "answer": answer, "demo": demo}


CHAT = [{"role": "user", "content": "p"}]
REPLY = [{"role": "assistant", "content": r"so \boxed{1}"}]
PLAIN, WORKED = example("p", "1"), example("p", "1", r"so \boxed{1}")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"problem": "p", "question": "other", "answer": 1, "final_answer": 2}, PLAIN),
        ({"query": "p", "answer": None, "Expected Answer": "1", "gold": 1.0}, PLAIN),
        ({"instruction": "p", "input": "", "output": r"so \boxed{1}"}, WORKED),
        ({"prompt": CHAT, "reward_model": {"ground_truth": "1"}, "target": REPLY}, WORKED),
        ({"prompt": CHAT, "reward_model.ground_truth": "1", "solution": "1.0"}, PLAIN),
        ({"problem": "p", "answer": 1, "solution": {"steps": 3}, "options": {"seed": 1}}, PLAIN),
        ({"problem": "p", "answer": 1, "solution": [r"so \boxed{1}", "another way"]}, WORKED),
        ({"question": "p", "answer": "a\n#### 1", "response": "a guess"}, example("p", "1", "a\n#### 1")),
        ({"messages": CHAT + REPLY}, WORKED),
        ({"conversations": [{"from": "human", "value": "p"}], "answer": 1}, PLAIN),
        ({"prompt": [{"role": "user", "content": [{"type": "text", "text": "p"}]}], "answer": 1}, PLAIN),
        ({"problem": "p", "answer": 1, "benchmark": "aime"}, PLAIN),
    ],
)
def test_usual_names(row, expected):
    assert rows_and_notes([row])[:2] == ([expected], 0)


def test_only_a_benchmarks_own_column_names_it():
    assert sections([PLAIN, PLAIN | {"benchmark": "aime"}])["Benchmarks"].split() == ["1", "aime"]


def test_a_column_that_was_passed_over_is_pointed_out_if_it_differs():
    _, _, (note,) = rows_and_notes([{"problem": "p", "question": "p", "answer": 1, "final_answer": 2}])
    assert note.startswith("final_answer could also be the answer")


@pytest.mark.parametrize("order", [1, -1])
def test_a_lesser_column_does_not_fill_the_gaps_of_a_better_one(order):
    rows = [
        {"problem": "a", "answer": "1", "solution": "brief"},
        {"problem": "b", "answer": "2", "demo": "long"},
        {"problem": "c", "gold": True, "demo": r"\boxed{3}"},
    ]
    examples = [example("a", "1"), example("b", "2", "long")]
    assert rows_and_notes(rows[::order])[:2] == (examples[::order], 1)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (
            [{"text": "a", "answer": 1}],
            r"row 1: the problem is empty.*file has: text, answer.*problem_column",
        ),
        ([{"query": "a", "answer": 1}, {"problem": "b", "answer": 1}], "row 1: the problem is empty"),
        ([{"problem": "a", "label": 1}], "no row has a gold answer.*it has: problem, label"),
        ([{"problem": "a", "gold": 1, "final_answer": 2}], "row 1: final_answer and gold differ"),
        ([{"instruction": "a", "input": "b", "answer": 1}], "row 1: .* set data.problem_column"),
        (
            [{"problem": "a", "answer": True}],
            "row 1: the answer must be text or a number, unless reward.function",
        ),
        ([{"problem": "a", "answer": 1, "demo": 5}], "row 1: the demo must be text"),
        ([{"problem": "\ud83d", "answer": 1}], "row 1: .*surrogate"),
        ([{"prompt": CHAT + REPLY, "answer": 1}], "row 1: .*ends on no question"),
        ([{"prompt": [{"text": "p"}, *CHAT], "answer": 1}], "row 1: .*its roles are"),
        ([{"prompt": [{"role": "user", "content": [{"file": "x"}]}], "answer": 1}], "row 1: .*not text"),
    ],
)
def test_a_doubtful_row_is_refused(rows, cause):
    assert re.search(f"rows.jsonl.*{cause}", refusal("data", rows))


def test_named_columns_win_and_a_file_without_them_has_the_usual_ones(save):
    flags = "--data.problem_column", "Task, Q", "--data.answer_column", "info.result"
    rows = [
        {"task": "p", "problem": "x", "info": {"Result": 1}, "answer": 2, "demo": "x"},
        {"q": "p", "info": {"Result": 1}, "trace": r"so \boxed{1}"},
        {"q": "p", "info": {"Result": None}, "answer": 2},
    ]
    others = save("q,info.result\np,1\n", "t.csv"), save([{"problem": "p", "answer": 1}], "usual.jsonl")
    read = rows_and_notes(rows, *others, *flags, "--data.demo_column", "trace")
    assert read[:2] == ([PLAIN, WORKED, PLAIN, PLAIN], 1)


def test_a_column_named_as_the_answer_is_not_also_the_demo():
    assert rows_read([{"input": "p", "target": "1"}], "--data.answer_column", "target") == [PLAIN]


def test_repeats_may_differ_in_spacing_but_not_in_case():
    rows = [example(" Find\xa0a.\n", 1), example("Find  a.", 2), example("Find A.", 1)]
    assert sections(rows)["Repeats"].splitlines() == [
        "2 distinct problems; 1 rows repeat an earlier one",
        "1 have more than one answer, such as 'Find a.'",
    ]


ASKED = "p\n\nA. 7\nB. 8\nC. 9\n\nPut the letter of the right option in \\boxed{}."
WITH_OPTIONS = [
    {"options": ["7", "8", "9", None], "answer": "B"},
    {"choices": [7, 8, 9], "answer": "(b)"},
    {"choices": "[7, 8, 9]", "answer": 1},
    {"options": ["A)7", "B)8", "C)9"], "answer": "$8$"},
    {"choices": {"text": ["7", "8", "9"], "label": ["A", "B", "C"]}, "answerKey": "B"},
    {"options": {"B": "8", "A": "7", "C": "9"}, "answer": r"\boxed{B}"},
    {"A": "7", "B": "8", "C": "9", "answer": "B"},
    {"opa": "7", "opb": "8", "opc": "9", "answer": 1},
    {"option1": "7", "option2": "8", "option3": "9", "answer": "B"},
    {"options": [7, 8, 9], "answer": "B. 8"},
    {"options": "a ) 7 , b ) 8 , c ) 9", "answer": "b"},
    {"options": [{"label": x, "text": n} for x, n in zip("ABC", "789", strict=True)], "answer": "B"},
]


def test_multiple_choice(save, tiny_folder):
    files = [save([{"question": "p", **row}], f"{n}.jsonl") for n, row in enumerate(WITH_OPTIONS)]
    assert rows_read(*files) == [example(ASKED, "B")] * len(files)
    problems, _, _ = trained_on(tiny_folder, "grpo", "--data.problems", *files)
    assert [problem["choices"] for problem in problems] == [["7", "8", "9"]] * len(files)


@pytest.mark.parametrize(
    ("golds", "letters", "note"),
    [
        ([0, 1], ["A", "B"], "from 0"),
        ([3, 1], ["C", "A"], "from 1"),
        ([1, 9], ["C", "A"], "the text of an option"),
        (["A", "D"], ["A"], "left out 1 rows whose gold names none"),
        (["x", "y"], ["x", "y"], "the options are not used"),
    ],
)
def test_the_whole_file_decides_what_a_gold_names_and_says_so(golds, letters, note):
    rows, _, notes = rows_and_notes([{"question": "p", "choices": [9, 8, 1], "answer": x} for x in golds])
    assert [row["answer"] for row in rows] == letters
    assert note in notes[0]
