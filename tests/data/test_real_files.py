"""Published files load as they are, and the verifier can use their golds."""

import csv
import json
from collections import Counter
from functools import cache

import pytest

from tests.commands import rows_read
from tests.data.reading import read_file

# Rows, demos, and demos that pass. Most of OlympiadBench's solutions are proofs that state no answer.
FILES = {
    "openr1-100.parquet": (100, 100, 100),
    "gsm8k-train.jsonl": (2000, 2000, 2000),
    "eval/gsm8k.jsonl": (1319, 1319, 1319),
    "eval/six-benchmarks.parquet": (6023, 0, 0),
    "eval/aime24.jsonl": (30, 30, 30),
    "eval/amc23.jsonl": (40, 0, 0),
    "eval/math500.jsonl": (500, 500, 500),
    "eval/minerva.jsonl": (272, 272, 272),
    "eval/olympiadbench.jsonl": (200, 200, 97),
    "eval/mmlu-pro.jsonl": (350, 0, 0),
}


@cache
def read(shared, name):
    reading = read_file(shared / "data" / name)
    assert reading.unanswered == 0
    return reading.examples


def words(example):
    return tuple(example.question.split())


@pytest.mark.parametrize("name", FILES)
def test_each_gold_and_each_solution_is_graded(shared, verifier, name):
    examples = read(shared, name)
    golds = [example.answer for example in examples]
    assert not [gold for gold in golds if "$" in gold or "\n" in gold or "boxed" in gold]
    boxed = verifier.check([rf"So \boxed{{{gold}}}" for gold in golds], golds)
    assert [gold for gold, verdict in zip(golds, boxed, strict=True) if not verdict.correct] == []
    worked = [example for example in examples if example.demo]
    verdicts = verifier.check([e.demo for e in worked], [e.answer for e in worked])
    assert (len(examples), len(worked), sum(verdict.correct for verdict in verdicts)) == FILES[name]


def test_six_benchmarks_has_the_golds_of_the_files_that_it_was_made_from(shared):
    six = {words(example): example for example in read(shared, "eval/six-benchmarks.parquet")}
    counts = {"amc": 83, "aime": 30, "aime25": 30, "olympiad_bench": 675, "math": 500, "minerva": 272}
    assert Counter(example.benchmark for example in six.values()) == counts
    for name in ("amc23", "math500", "minerva", "olympiadbench"):
        examples = read(shared, f"eval/{name}.jsonl")
        assert [six[words(e)].answer for e in examples] == [e.answer for e in examples]


def test_verls_parquet_keeps_its_system_message(shared):
    examples = read(shared, "openr1-100.parquet")
    assert (examples[1].answer, max(len(example.demo) for example in examples)) == ("180", 28_829)
    assert all(x.problem[0].content.startswith("Your task is to follow") for x in examples)


@pytest.mark.parametrize("name", FILES)
def test_no_published_solution_is_passed_over(shared, name):
    assert sum(bool(row["demo"]) for row in rows_read(shared / "data" / name)) == FILES[name][1]


def test_mmlu_pro_letters_name_the_published_option_and_accept_no_other(shared, verifier):
    rows = map(json.loads, (shared / "data/eval/mmlu-pro.jsonl").read_bytes().splitlines())
    for row, example in zip(rows, read(shared, "eval/mmlu-pro.jsonl"), strict=True):
        assert f"\n{example.answer}. {row['options'][row['answer_index']].strip()}\n" in example.question
        assert len(example.choices) == len(row["options"])
    pairs = [(given, gold) for given in "ABCDEFGHIJ" for gold in "ABCDEFGHIJ"]
    verdicts = verifier.check([rf"\boxed{{{given}}}" for given, _ in pairs], [gold for _, gold in pairs])
    assert [verdict.correct for verdict in verdicts] == [given == gold for given, gold in pairs]


@pytest.mark.parametrize(
    ("name", "separator"),
    [("gsm8k", "\t"), ("math500", ";"), ("minerva", ";"), ("olympiadbench", ","), ("mmlu-pro", ",")],
)
def test_a_table_made_from_a_published_file_gives_its_examples(shared, tmp_path, name, separator):
    rows = list(map(json.loads, (shared / f"data/eval/{name}.jsonl").read_bytes().splitlines()))
    with open(tmp_path / "rows.csv", "w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)
    tabled, published = (
        [(str(e.problem).split(), e.answer, e.demo.strip(), e.choices) for e in examples]
        for examples in (read_file(tmp_path / "rows.csv").examples, read(shared, f"eval/{name}.jsonl"))
    )
    assert tabled == published
