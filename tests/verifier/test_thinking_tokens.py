"""Thinking is known from token ids too: where its marks are special tokens, and where the prompt opens it."""

import pytest

from fest_fast import evaluate
from tests.commands import printed
from tests.evaluation.parrot import save_parrot
from tests.tiny import tiny_tokenizer


@pytest.mark.parametrize(
    ("prompt", "response", "correct"),
    [
        ("say", "<think> 7 </think>", False),
        ("say", "<think> 3 </think> 7", True),
        ("say <think>", "7", False),
        ("say <think>", "3 </think> 7", True),
    ],
)
def test_only_what_follows_the_thinking_counts(tmp_path, prompt, response, correct):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    model = save_parrot(tmp_path / "model", tokenizer, response.split())
    flags = {"engine": "transformers", "samples": 1, "data.template": "none"}
    results = evaluate(model, {"sums": [{"problem": prompt, "answer": 7}]}, flags, out=tmp_path / "out")
    assert results["benchmarks"]["sums"]["length"] == len(response.split()) + 1
    assert results["mean"]["avg"] == correct
    assert printed("verify", tmp_path / "out/responses.jsonl")[0][0]["correct"] == correct
