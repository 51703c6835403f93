"""The same rows give the same examples however they were saved, and a doubtful file is refused."""

import csv
import gzip
import io
import json
import re

import pyarrow
import pyarrow.parquet
import pytest

from fest_fast import InputError
from fest_fast.data.files import read_rows
from tests.commands import refusal, rows_and_notes, rows_read

ROWS = [
    {"problem": 'é, or "e"; which?', "answer": "2", "demo": "First.\nSo 2"},
    {"problem": "b 😀", "answer": "1,250", "demo": None},
    {"problem": "c", "answer": None, "demo": None},
]
READ = [ROWS[0], {"problem": "b 😀", "answer": "1250", "demo": ""}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}


def table(rows=ROWS, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), rows[0], lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def parquet(rows=ROWS):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


SEMICOLONS = table(delimiter=";").replace("1,250", "1250")
FORMS = {
    "clean.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "joined.jsonl": LINES.replace("\n", "\n\ufeff"),
    "utf-16.jsonl": LINES.encode("utf-16"),
    "mac-accents.jsonl": LINES.replace("é", "e\u0301"),
    "pandas.jsonl": LINES.replace("problem", "Question ").replace('"2"', "2.0").replace("null", "NaN"),
    "blank-rows.jsonl": LINES + '{}\n{"problem": "", "answer": null}\n',
    "lines-misnamed.csv": LINES,
    "one-line.jsonl": LINES.replace("\n", " "),
    "commas.jsonl": LINES.replace("\n", ",\n"),
    "array.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "one-after-another.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}, indent=2),
    "by-id.json": json.dumps(dict(zip("xyz", ROWS, strict=True))),
    "lists.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "clean.csv": table(),
    "windows.CSV": "\ufeff" + table().replace("\n", "\r\n"),
    "semicolons.csv": SEMICOLONS,
    "tabs.tsv": table(delimiter="\t"),
    "excel.txt": table(delimiter="\t").encode("utf-16"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "title.csv": "Question,bank 4,\n,,\n" + table(),
    "separator-line.csv": "sep=;\n" + SEMICOLONS,
    "headings.csv": table().replace("problem,answer", "PROBLEM , Final Answer"),
    "blank-rows.csv": table().replace("\nc", "\n\n,,\n  \nc") + ",,\n",
    "total.csv": table() + 'Total,"1,252",\n',
    "from-r.csv": table().replace("c,,", "c,NA,NA"),
    "joined.csv": table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
    "index.csv": table([{"": number, **row} for number, row in enumerate(ROWS)]),
    "spare-column.csv": table([row | {"": ""} for row in ROWS]),
    "clean.parquet": parquet(),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_same_rows_however_saved(save, name):
    content = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    plain, packed = save(content, name), save(gzip.compress(content), name + ".gz")
    assert rows_and_notes(plain, packed)[:2] == (READ * 2, 2)


@pytest.mark.parametrize("name", ["clean.jsonl", "pandas.jsonl", "array.json", "indented.json"])
def test_json_may_be_cut_anywhere_between_two_reads(save, monkeypatch, name):
    path = save(FORMS[name].replace("😀", r"\ud83d\ude00"), name)
    whole = list(read_rows(path))
    for piece in range(1, 400):
        monkeypatch.setattr("fest_fast.data.json_rows._PIECE", piece)
        assert list(read_rows(path)) == whole


def test_rows_are_numbered_by_the_line_that_they_start_on(save):
    assert [number for number, _ in read_rows(save(FORMS["windows.jsonl"]))] == [1, 3, 5]
    assert [number for number, _ in read_rows(save(FORMS["title.csv"], "t.csv"), list(COLUMNS))] == [4, 6, 7]


@pytest.mark.parametrize(
    "prompt",
    [
        '[{"role": "system", "content": "s"}, {"role": "user", "content": "it\'s \\\\pi"}]',
        "[{'content': 's', 'role': 'system'}\n {'content': \"it's \\\\pi\", 'role': 'user'}]",
    ],
    ids=["json", "numpy"],
)
def test_verls_columns_survive_a_trip_through_csv(save, prompt):
    row = {"prompt": prompt, "reward_model": "{'ground_truth': '3', 'style': 'rule'}"}
    (found,) = rows_read(save(table([row]), "verl.csv"))
    assert (found["problem"], found["answer"]) == ("system: s\n\nuser: it's \\pi", "3")


HEADER = "problem,answer,demo\n"
BAD = [
    ("rows.jsonl", "", "has no rows"),
    ("rows.json", "[]", "has no rows"),
    ("rows.csv", "", "has no rows"),
    ("rows.csv", HEADER, "has no rows"),
    ("rows.jsonl", LINES + "{oops", "row 4: expected JSON Lines"),
    ("rows.jsonl", "```json\n" + LINES, "row 1: expected JSON Lines.*at '```json'"),
    ("rows.jsonl", LINES + "[1]", "row 4: a row must be a JSON object"),
    ("rows.jsonl", '{"problem": "\\sqrt{2}"}', "row 1: .*backslashes twice"),
    ("rows.jsonl", '{"a":' * 100_000, "row 1: expected JSON Lines"),
    ("rows.jsonl", LINES.encode("latin-1", "ignore"), "is not UTF-8 near .*, or .*: save it as UTF-8"),
    ("rows.jsonl", LINES.encode("utf-16")[:-1], "is not UTF-16"),
    ("rows.json", json.dumps(ROWS)[:-1], "row 4: .*at the end of the file"),
    ("rows.json", json.dumps(ROWS, indent=1).replace("null", "None", 1), "row 2: .*on line 10"),
    ("rows.json", json.dumps(ROWS) * 2, "more after the JSON array"),
    ("rows.json", '[["a", "1"]]', "row 1: a row must be a JSON object"),
    ("rows.json", json.dumps({"train": ROWS, "test": ROWS}), "rows under each of train, test"),
    ("rows.csv", (HEADER + "é,1,").encode("latin-1"), "is not UTF-8 near .*answer,demo"),
    ("rows.csv", "What is 1+1?,2\n", r"row 1: .*a table with a header, not 'What is 1\+1\?,2'"),
    ("rows.csv", "problem,answer,Answer\na,1,2\n", "row 1: two columns are named answer"),
    ("rows.csv", HEADER + "a,1,\nb,1,250,\n", "row 3: the header has 3 cells, and 'b,1,250,' has 4"),
    ("rows.csv", "problem,answer,\nb,1,250\n", "row 2: the header has 2 cells"),
    ("rows.csv", HEADER + "a,1,First\nthen\n", "row 3: .*'then' has 1"),
    ("rows.csv", HEADER + 'a,1,\n"b,2,\nc,3,\n', "row 3: a quote opens here and is never closed"),
    ("rows.csv", HEADER + '"b,2,\n"c",3,\n', "row 2: a quote opens here and ends mid-cell on line 3"),
    ("rows.csv", "problem;answer\na;7\nb;2,5\n", "row 3: .*write '2.5' or '2, 5'"),
    ("rows.csv", "problem;answer\na;7\nb;1,250\n", "row 3: .*thousands or decimals: write '1250'"),
    ("rows.csv", "problem;answer\na;7\nb;12.345\n", "row 3: .*thousands or decimals: write '12345'"),
    ("rows.csv", HEADER + "a,(3),\n", "row 2: .*spreadsheet's negative: write '-3' or '3'"),
    ("rows.csv", HEADER + "a,2.5-,\n", "row 2: .*spreadsheet's negative: write '-2.5' or '2.5'"),
    ("rows.csv", HEADER + "a,2-Jan,\n", "row 2: the answer '2-Jan' looks like a spreadsheet's date"),
    ("rows.csv", HEADER + "[{'role': 'user'...,1,\n", "row 2: .*neither JSON nor Python"),
    ("rows.parquet", "PAR1 and no more", "damaged parquet"),
    ("rows.parquet", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ("rows.xlsx", b"PK\x03\x04", "save it as CSV"),
    ("rows.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-9], "cannot be read"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD, ids=[cause for _, _, cause in BAD])
def test_a_bad_file_is_named_with_its_row(save, name, content, cause):
    assert re.search(f"{name}.*{cause}", refusal("data", save(content, name)))


def test_a_comma_is_a_list_where_semicolons_do_not_mean_decimal_commas(save):
    rows = rows_read(save("problem;answer\na;0.5\nb;2,5\n", "rows.csv"))
    assert [row["answer"] for row in rows] == ["0.5", "2,5"]
    assert rows_read(save("problem;answer;gold\na;;0.5\nb;2,5;\n", "rows.csv")) == rows[1:]


def test_a_spreadsheets_total_is_left_out_and_counted_but_a_problem_about_one_is_not(save):
    path = save("id,problem,answer\n1,Total of 2 and 3?,5\nGrand total:,,5\n", "rows.csv")
    rows, _, notes = rows_and_notes(path)
    assert rows == [{"problem": "Total of 2 and 3?", "answer": "5", "demo": ""}]
    assert notes == ["left out 1 rows of a spreadsheet's totals"]


@pytest.mark.parametrize(
    ("name", "start", "filler", "cause"),
    [
        ("line.jsonl", LINES + '{"problem": "', "x", "row 4: the row is over the limit of 16 MiB"),
        ("item.json", '[{"problem": [', '"' + "x" * 1021 + '",', "row 1: the row is over the limit"),
        ("line.csv", HEADER, "x", "row 2: the row is over the limit"),
        ("quote.csv", HEADER + 'a,1,\n"', "x" * 1023 + "\n", "row 3: .*a quote that is never closed"),
    ],
    ids=lambda value: value[:12],
)
def test_an_endless_row_is_refused_without_reading_to_its_end(save, name, start, filler, cause):
    """A reader that got as far as the damage would report that instead."""
    mebibyte = gzip.compress(filler.encode() * (2**20 // len(filler)))
    bomb = gzip.compress(start.encode()) + mebibyte * 64 + b"damage"
    assert re.search(cause, refusal("data", save(bomb, name + ".gz")))


@pytest.mark.parametrize("write", [list, table, parquet])
def test_the_limit_is_on_each_row_and_not_on_the_file(save, monkeypatch, write):
    """The smaller limit is still over csv's own."""
    limit = 2**18
    for reader in ("files", "json_rows", "table_rows"):
        monkeypatch.setattr(f"fest_fast.data.{reader}.MAX_ROW", limit)
    rows = [{"problem": "x" * (limit - 100), "answer": "1"}] * 2
    assert [row for _, row in read_rows(save(write(rows), "rows"), ["problem"])] == rows
    rows.append(dict.fromkeys(["problem", "answer"], ("x" * 1023 + "\n") * 129))
    with pytest.raises(InputError, match=f"row {4 if write is table else 3}: the row is over the limit"):
        list(read_rows(save(write(rows), "rows"), ["problem"]))
