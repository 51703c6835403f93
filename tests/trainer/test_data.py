import gzip
import json
from collections import Counter

import pytest

from fest_fast import InputError
from fest_fast.data.examples import Example, read_examples
from fest_fast.data.streams import Stream, open_streams
from fest_fast.data.tokens import Codec
from fest_fast.recipe import Recipe
from fest_fast.verifier import Verifier
from tests.tiny import TEMPLATE, WORDS, tiny_tokenizer

CLEAN = '{"problem": "é?", "answer": "2", "demo": "so 2"}\n{"problem": "b", "answer": "3"}\n'


def read(tmp_path, content):
    path = tmp_path / "rows.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_examples(str(path))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("problem", "Question ").replace('"2"', "2").replace('"3"', '3.0, "demo": NaN'),
    ],
    ids=["clean", "windows", "utf-16", "gzip", "spreadsheet"],
)
def test_the_same_rows_however_saved(tmp_path, content):
    assert read(tmp_path, content) == ([Example("é?", "2", "so 2"), Example("b", "3")], 0)


@pytest.mark.parametrize(
    ("answer", "gold", "demo"),
    [
        ("Add.\n#### 1,250", "1250", "Add.\n#### 1,250"),
        ("#### 1,2", "1,2", ""),
        (0, "0", ""),
        (3e20, "300000000000000000000", ""),
        (1e-7, "0.0000001", ""),
    ],
)
def test_golds(tmp_path, answer, gold, demo):
    assert read(tmp_path, json.dumps({"question": "q", "answer": answer}))[0] == [Example("q", gold, demo)]


def test_a_gold_of_3e8_is_three_hundred_million(tmp_path):
    pytest.importorskip("fest_fast.verifier._native")
    (example,), _ = read(tmp_path, '{"problem": "c?", "answer": "3e8"}')
    with Verifier() as verifier:
        assert verifier.check([r"\boxed{3 \times 10^{8}}"], [example.answer])[0].correct


def test_rows_with_no_answer_are_counted(tmp_path):
    examples, left_out = read(tmp_path, CLEAN + '{"problem": "c", "answer": null}\n{"problem": "d"}')
    assert (len(examples), left_out) == (2, 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no rows"),
        (CLEAN + "{oops", "row 3: expected JSON Lines"),
        (CLEAN + "[1]", "row 3: each line must be one JSON object"),
        (CLEAN.encode("latin-1"), "row 1: this is not UTF-8"),
        ('{"text": "a", "answer": "1"}', r"row 1: the problem is empty.*it has: text, answer"),
        ('{"problem": "a", "gold": "1"}', "no row has a gold answer"),
        ('{"problem": "a", "answer": true}', "must be text or a number, not bool"),
        ('{"problem": "\\ud83d", "answer": "1"}', "surrogate"),
        ('{"prompt": [{"role": "user"}, {"role": "assistant"}], "answer": "1"}', "single user message"),
        ("PAR1 and no more", "damaged parquet"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot be read"),
    ],
)
def test_a_bad_file_is_named_with_its_row(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"rows.jsonl.*{cause}"):
        read(tmp_path, content)


def test_gsm8k(shared):
    examples, left_out = read_examples(str(shared / "data/gsm8k-train.jsonl"))
    assert (len(examples), left_out, examples[0].answer) == (2000, 0, "72")
    assert all(
        e.answer.lstrip("-").isdigit() and e.demo.replace(",", "").endswith(e.answer) for e in examples
    )


def test_verls_parquet_loses_its_system_message_and_nothing_else(shared):
    examples, left_out = read_examples(str(shared / "data/openr1-100.parquet"))
    assert (len(examples), left_out, examples[1].answer) == (100, 0, "180")
    assert max(len(example.demo) for example in examples) == 28_829
    assert not any("Your task is to follow" in example.problem for example in examples)


def words(ids):
    return " ".join(WORDS[index] for index in ids)


@pytest.mark.parametrize(
    ("template", "prompt", "demo"),
    [
        (TEMPLATE, "<s> system so user say 1 bot", "<think> 1 </s>"),
        (TEMPLATE + " <think>\n", "<s> system so user say 1 bot <think>", "1 </s>"),
        (None, "<s> so say 1", "<think> 1 </s>"),
    ],
)
def test_a_leading_think_goes_only_if_the_prompt_ends_with_one(template, prompt, demo):
    codec = Codec(tiny_tokenizer(template), [1, 2], system_prompt="so")
    assert words(codec.prompt_ids(["say 1"])[0]) == prompt
    assert (
        words(codec.demo_ids("say 1", "<think>\n1"))
        == words(codec.demo_ids("say 1", "<think>\n1 </s>"))
        == demo
    )


def test_a_stream_shows_every_prompt_once_a_pass_in_a_new_order():
    stream = Stream(list(range(10)), per_step=4, seed=(0, 0))
    drawn = [prompt for step in range(1, 6) for prompt in stream.at(step)]
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))
    assert drawn[:10] != drawn[10:]


def test_shots_are_drawn_evenly_from_the_demos_that_fit_and_stay_among_the_problems(workshop):
    codec, drawn = Codec(tiny_tokenizer(), [1], ""), Counter()
    path = str(workshop.folder / "data.jsonl")
    for seed in range(150):
        changes = {
            "seed": seed,
            "data.problems": path,
            "data.demos": path,
            "data.shots": 2,
            "rollout.max_tokens": 4,
        }
        streams = open_streams(Recipe().changed(changes), codec, uses_demos=True)
        assert len(streams.problems.prompts) == 10
        drawn.update(prompt.answer for prompt in streams.demos.prompts)
    assert sorted(drawn) == list("012567")
    assert all(30 < count < 70 for count in drawn.values())
