"""Evaluating a run that has not ended, greedily, and with top-p."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, TopPLogitsWarper

import fest_fast
from fest_fast.cli import main
from fest_fast.rollout.transformers_engine import _draw
from tests.tiny import tiny_tokenizer
from tests.trainer.runs import interrupted, json_lines

ENGINE = {"engine": "transformers"}


@pytest.mark.parametrize("flags", ["--model.rope_theta 50", "--model.lora_rank 2"])
def test_a_checkpoint_and_an_unfinished_run_score_as_they_did_while_training(workshop, flags):
    data = workshop.held_out
    kept = "--method grpo --checkpoint.every 1 --checkpoint.keep 9"
    run = workshop.train(flags, kept, f"--eval.files {data} --eval.every 1")
    first = fest_fast.evaluate(run / "checkpoints/1", data, ENGINE)
    newest = fest_fast.evaluate(interrupted(run, 2), data, ENGINE)
    for step, results in enumerate([first, newest], 1):
        (folder,) = run.glob(f"evals/{step}-*")
        assert results["step"] == step and not (folder / ".model").exists()
        assert json_lines(folder / "responses.jsonl") == json_lines(run / f"evals/{step}/responses.jsonl")


def test_greedy_is_what_generate_gives_and_so_is_a_tiny_top_p(workshop, tiny_folder):
    data, out = workshop.folder / "data.jsonl", workshop.folder / "out"
    common = ["eval", str(tiny_folder), str(data), "--engine", "transformers", "--max-tokens", "9"]
    assert main([*common, "--temperature", "0", "--out", str(out / "greedy")]) == 0
    assert main([*common, "--top-p", "1e-6", "--samples", "1", "--out", str(out / "top")]) == 0
    greedy, top = (json_lines(out / name / "responses.jsonl") for name in ("greedy", "top"))
    assert greedy == top and len(greedy) == 10
    assert json.loads((out / "top/results.json").read_text())["top_p"] == 1e-6
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_folder), tiny_tokenizer()
    for row in greedy:
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": row["problem"]}], return_tensors="pt"
        )
        ids = model.generate(**prompt, max_new_tokens=9, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        text = tokenizer.decode(ids if row["cut_off"] else ids[:-1], skip_special_tokens=True)
        assert (row["response"], row["tokens"]) == (text, len(ids))


def test_top_p_samples_the_distribution_that_transformers_defines():
    logits, draws = torch.randn(1, 30, generator=torch.Generator().manual_seed(0)), 20_000
    uniforms = (torch.arange(draws, dtype=torch.float64) + 0.5) / draws
    tokens, _ = _draw(logits.expand(draws, -1), 0.7, uniforms, 0.8)
    expected = TopPLogitsWarper(0.8)(None, logits / 0.7).softmax(-1)[0]
    assert 3 < expected.count_nonzero() < 20
    torch.testing.assert_close(tokens.flatten().bincount(minlength=30) / draws, expected, rtol=0, atol=1e-4)
