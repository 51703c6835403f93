"""Rows in memory give what a file of them gives."""

import copy
import json

import numpy as np
import pytest

from fest_fast import InputError, evaluate
from tests.commands import rows_read
from tests.data.reading import read_file, read_in_memory
from tests.trainer.runs import json_lines

datasets = pytest.importorskip("datasets")

CHAT = [{"role": "system", "content": "s"}, {"role": "user", "content": "p"}]
ROWS = {
    "gsm8k": [{"Question": "e\u0301", "answer": "so\n#### 1,250"}, {"Question": "q", "answer": None}],
    "verl": [{"prompt": CHAT, "reward_model": {"ground_truth": "$1$"}, "data_source": "aime"}],
    "options": [{"question": "p", "choices": ["7", "8"], "answer": gold} for gold in (0, 1)],
    "lettered": [{"question": "p", "A": "7", "B": "8", "answer": "B"}],
    "named": [{"task": "p", "problem": "other", "answer": "025", "gold": "2", "solution": "so 25"}],
}


@pytest.mark.parametrize("settings", [{}, {"problem_column": "task", "clean_answers": False}])
@pytest.mark.parametrize("name", ROWS)
def test_a_list_and_a_dataset_read_as_json_lines_do(save, name, settings):
    rows, expected = copy.deepcopy(ROWS[name]), read_file(save(ROWS[name]), **settings)
    assert read_in_memory(rows, **settings) == expected
    assert read_in_memory(datasets.Dataset.from_list(rows), **settings) == expected
    assert rows == ROWS[name]


def test_a_datasets_order_counts_and_its_format_does_not(save):
    rows = [{"problem": f"p{n}", "answer": n} for n in range(150)]
    backward = datasets.Dataset.from_list(rows).select(range(149, -1, -1)).with_format("numpy")
    assert read_in_memory(backward) == read_file(save(rows[::-1]))


def test_tuples_and_numpys_values_are_lists_and_numbers(save):
    row = {"prompt": np.array(CHAT), "choices": (7, 8), "answer": np.int64(1), 0: np.float32(1)}
    plain = {"prompt": CHAT, "choices": [7, 8], "answer": 1, "0": 1}
    assert read_in_memory([row]) == read_file(save([plain]))


def test_published_rows(shared):
    path = shared / "data/eval/olympiadbench.jsonl"
    rows = list(map(json.loads, path.read_bytes().splitlines()))
    assert read_in_memory(rows) == read_in_memory(datasets.Dataset.from_list(rows)) == read_file(path)


GOOD = {"problem": "p", "answer": 1}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], " has no rows"),
        (GOOD, " must be a list of dicts or a Dataset, not dict"),
        (datasets.DatasetDict(train=None, test=None), " must .*DatasetDict: pick one of train, test"),
        ([GOOD, "p"], ", row 2: a row must be a dict, not str"),
        ([GOOD, {"answer": 1}], ", row 2: the problem is empty"),
        ([GOOD | {"tags": {1}}], ", row 1: JSON cannot hold it: it has a set"),
        ([GOOD | {"notes": "x" * 16 * 2**20}], ", row 1: the row is over the limit"),
    ],
)
def test_bad_rows_are_named(tiny_folder, rows, cause):
    with pytest.raises(InputError, match=f"^the rows{cause}"):
        evaluate(tiny_folder, {"the rows": rows}, {"engine": "transformers"})


def test_text_is_not_taken_for_rows():
    with pytest.raises(InputError, match=r"^the rows must be a list of dicts or a Dataset, not str"):
        read_in_memory("rows.jsonl")


def test_a_reward_of_ones_own_gets_golds_and_rows_as_written(tiny_folder, tmp_path):
    rows = [
        {"problem": "a", "target": 9, "reward_model": {"ground_truth": {"numbers": [4, 5]}}},
        {"problem": "b", "answer": ["assert f(1, 2)", "assert g()"]},
        {"problem": "c", "answer": "  indented", "Other Name": None},
        {"problem": "d"},
    ]
    flags = {"engine": "transformers", "samples": 1, "max_tokens": 1, "reward.workers": 1}
    evaluate(tiny_folder, {"rows": rows}, flags, reward=lambda _, __, row: 1 + rows.index(row), out=tmp_path)
    graded = json_lines(tmp_path / "responses.jsonl")
    assert [row["reward"] for row in graded] == [1, 2, 3, 4]
    assert (json.loads(graded[0]["answer"]), graded[3]["answer"]) == ({"numbers": [4, 5]}, "")
    read = rows_read(rows[2:], "--data.clean_answers", "false")
    assert read == [{"problem": "c", "answer": "indented", "demo": ""}]
