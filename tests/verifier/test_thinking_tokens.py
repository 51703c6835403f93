"""Thinking is known from token ids too: where its marks are special tokens, and where the prompt opens it."""

import pytest

from fest_fast.data.tokens import Codec
from fest_fast.methods import Rollout
from fest_fast.recipe.schema import DataSettings, Recipe, RewardSettings
from fest_fast.verifier.grader import Grader, resolve_grading
from tests.data.reading import example
from tests.tiny import EOS, tiny_tokenizer


@pytest.mark.parametrize(
    ("prompt", "response", "correct"),
    [
        ("say", "<think> 7 </think>", False),
        ("say", "<think> 3 </think> 7", True),
        ("say <think>", "7", False),
        ("say <think>", "3 </think> 7", True),
    ],
)
def test_only_what_follows_the_thinking_counts(prompt, response, correct):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    asked, said = (tokenizer(text, add_special_tokens=False)["input_ids"] for text in (prompt, response))
    with Grader(resolve_grading(Recipe(reward=RewardSettings())).reward) as grader:
        codec, rollout = Codec(tokenizer, [EOS], DataSettings()), Rollout(asked, [*said, EOS], cut_off=False)
        (verdict,) = grader.grade_rollouts(codec, [example("", "7")], [rollout])
    assert verdict.correct == correct
