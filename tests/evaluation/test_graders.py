"""An evaluation records its grader, and its responses can be graded again without sampling."""

import json

import pytest

from fest_fast.cli import main
from tests.tiny import tiny_tokenizer
from tests.trainer.runs import json_lines

from .parrot import save_parrot
from .test_command import results, words, write

RESPONSE = "Perhaps she has 1 hen"  # which only math-verify takes for an answer
SAMPLING = "problems/s"  # on its progress bar


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (tokenizer := tiny_tokenizer()).add_tokens([RESPONSE])
    return save_parrot(tmp_path_factory.mktemp("parrot"), tokenizer, [RESPONSE])


@pytest.fixture
def evaluate(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write(tmp_path / "a.jsonl", [1, 2])
    return lambda flags="": main(
        words(model, file, "--samples 2 --max-tokens 3 --engine transformers", flags)
    )


def as_a_release_wrote_it(folder):
    for path in (folder / "settings.json", folder / "results.json"):
        stored = json.loads(path.read_text()) | {"reward": "math"}
        del stored["grader"]
        path.write_text(json.dumps(stored))


def test_a_releases_scores_are_never_taken_for_todays(evaluate, tmp_path, capsys):
    assert evaluate("--reward.function math-verify --out old") == 0
    as_a_release_wrote_it(old := tmp_path / "old")
    assert results(old)["mean"]["avg"] == 0.5
    assert evaluate("--out fresh") == 0
    assert SAMPLING in capsys.readouterr().err
    assert evaluate("--out old") == 0
    out, err = capsys.readouterr()
    assert "which math-verify had graded" in out and SAMPLING not in err
    assert (results(old)["grader"], results(old)["mean"]["avg"]) == ("math v2", 0)
    assert results(old) == results(tmp_path / "fresh")
    assert json_lines(old / "responses.jsonl") == json_lines(tmp_path / "fresh/responses.jsonl")


def test_another_grader_gets_a_folder_of_its_own_with_the_same_responses(evaluate, tmp_path, capsys):
    assert evaluate() == 0
    (first,) = (tmp_path / "evals").iterdir()
    before = results(first)
    assert evaluate("--seed 1") == 0  # a neighbour with other responses
    known = set((tmp_path / "evals").iterdir())
    assert SAMPLING in capsys.readouterr().err
    assert evaluate("--reward.function math-verify") == 0
    assert SAMPLING not in capsys.readouterr().err
    (second,) = set((tmp_path / "evals").iterdir()) - known
    assert results(first) == before and before["suite"] != results(second)["suite"]
    assert (results(second)["grader"], results(second)["mean"]["avg"]) == ("math-verify", 0.5)


def test_responses_that_were_sampled_otherwise_are_not_graded_again(evaluate, capsys):
    assert evaluate("--top-p 0.5 --out out") == 0
    assert evaluate("--reward.function math-verify --out out") == 2
    assert "top_p = 0.5" in capsys.readouterr().err
