"""Real problems, SmolLM2's tokenizer and the real grader, on a small random model."""

import pytest
from transformers import AutoTokenizer

from tests.tiny import tiny_model

from .replay import assert_replays
from .runs import json_lines


@pytest.mark.parametrize(
    ("method", "file"),
    [
        ("fest-dpo", "gsm8k-train.jsonl"),
        pytest.param("fest-grpo", "openr1-100.parquet", marks=pytest.mark.slow),
    ],
)
def test_a_run_on_real_data_replays(workshop, shared, tmp_path, method, file):
    pytest.importorskip("fest_fast.verifier._native")
    model = tmp_path / "model"
    AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(model)
    # So many ids end a response that the random rollouts are short.
    tiny_model(
        vocab_size=49_152, eos_token_id=list(range(47_000, 49_000)), num_hidden_layers=1
    ).save_pretrained(model)
    limit = 100 if "gsm8k" in file else 1400
    run = workshop.train(
        f"--method {method} --model.path {model} --data.problems {shared / 'data' / file}",
        "--reward.function math",
        f"--data.max_prompt_tokens 256 --rollout.max_tokens {limit} --data.shots 1 --steps 1",
        "--rollout.prompts 1 --rollout.demo_prompts 1 --rollout.group_size 1 --optim.updates_per_step 1",
    )
    assert_replays(run)
    assert 30 < len(json_lines(run / "rollouts/1.jsonl")[1]["demo_ids"]) <= limit
