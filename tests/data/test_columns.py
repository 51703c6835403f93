"""Which column each part of an example is taken from."""

import pytest

from fest_fast import InputError
from fest_fast.data.examples import problem_key, read_source
from fest_fast.recipe.schema import DataSettings
from tests.data.reading import example, examples_in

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
        ({"problem": "p", "answer": 1, "benchmark": "aime"}, example("p", "1", benchmark="aime")),
    ],
)
def test_usual_names(save, row, expected):
    assert examples_in(save([row])) == ([expected], 0)


def test_a_column_that_was_passed_over_is_pointed_out_if_it_differs(save):
    (note,) = read_source(save([{"problem": "p", "question": "p", "answer": 1, "final_answer": 2}])).notes
    assert note.startswith("final_answer could also be the answer")


@pytest.mark.parametrize("order", [1, -1])
def test_a_lesser_column_does_not_fill_the_gaps_of_a_better_one(save, order):
    rows = [
        {"problem": "a", "answer": "1", "solution": "brief"},
        {"problem": "b", "answer": "2", "demo": "long"},
        {"problem": "c", "gold": True, "demo": r"\boxed{3}"},
    ]
    examples = [example("a", "1"), example("b", "2", "long")]
    assert examples_in(save(rows[::order])) == (examples[::order], 1)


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
def test_a_doubtful_row_is_refused(save, rows, cause):
    with pytest.raises(InputError, match=f"rows.jsonl.*{cause}"):
        examples_in(save(rows))


def test_named_columns_win_and_a_file_without_them_has_the_usual_ones(save):
    settings = DataSettings(problem_column="Task, Q", answer_column="info.result", demo_column="trace")
    rows = [
        {"task": "p", "problem": "x", "info": {"Result": 1}, "answer": 2, "demo": "x"},
        {"q": "p", "info": {"Result": 1}, "trace": r"so \boxed{1}"},
        {"q": "p", "info": {"Result": None}, "answer": 2},
    ]
    assert examples_in(save(rows), settings) == ([PLAIN, WORKED], 1)
    assert examples_in(save("q,info.result\np,1\n", "t.csv"), settings) == ([PLAIN], 0)
    assert examples_in(save([{"problem": "p", "answer": 1}]), settings) == ([PLAIN], 0)


def test_a_column_named_as_the_answer_is_not_also_the_demo(save):
    path = save([{"input": "p", "target": "1"}])
    assert examples_in(path, DataSettings(answer_column="target"))[0] == [PLAIN]


def test_repeats_may_differ_in_spacing_but_not_in_case():
    assert problem_key(" Find\xa0a.\n") == problem_key("Find  a.") != problem_key("Find A.")


ASKED = "p\n\nA. 7\nB. 8\nC. 9\n\nPut the letter of the right option in \\boxed{}."


@pytest.mark.parametrize(
    "row",
    [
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
    ],
)
def test_multiple_choice(save, row):
    assert examples_in(save([{"question": "p", **row}]))[0] == [example(ASKED, "B", choices=("7", "8", "9"))]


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
def test_the_whole_file_decides_what_a_gold_names_and_says_so(save, golds, letters, note):
    reading = read_source(save([{"question": "p", "choices": [9, 8, 1], "answer": gold} for gold in golds]))
    assert [x.answer for x in reading.examples] == letters
    assert note in reading.notes[0]
