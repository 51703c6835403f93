"""The trainer's gradients and weights against the formulas."""

import json
from itertools import product

import pytest

from tests.tiny import save_tiny

from .parts import sweep
from .replay import LOUD, assert_replays
from .runs import json_lines

METHODS = ["fest-dpo", "fest-grpo", "grpo"]
WAYS = list(product(METHODS, ("torch", "triton"), (12, 1000)))
QUICK = [("fest-grpo", "torch", 12), ("fest-dpo", "triton", 1000)]


@pytest.mark.parametrize("way", sweep(WAYS, QUICK), ids=str)
def test_a_run_replays_in_plain_transformers(workshop, way):
    method, kernels, micro_batch = way
    run = workshop.train(
        LOUD,
        f"--method {method} --model.kernels {kernels} --optim.micro_batch_tokens {micro_batch} --steps 2",
    )
    metrics = assert_replays(run)
    assert any(line["problems/clip_fraction"] for line in metrics)
    assert method == "grpo" or any(0 < line["demos/all_wrong"] < 1 for line in metrics)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
        ("qwen3", {"attention_dropout": 0.5}),
    ],
)
def test_every_family_replays_with_a_rope_override(workshop, tmp_path, family, changes):
    model = save_tiny(tmp_path / "model", family, **changes)
    run = workshop.train(f"--model.path {model} --model.rope_theta 7 --model.max_positions 99 --steps 1")
    config = json.loads((run / "final/config.json").read_text())
    assert (config["rope_parameters"]["rope_theta"], config["max_position_embeddings"]) == (7, 99)
    assert max(line["logprob_gap"] for line in assert_replays(run)) < 1e-4


def test_groups_with_no_gradient_are_skipped_but_counted(workshop):
    run = workshop.train(
        "--method grpo --loss.entropy_coef 0 --optim.updates_per_step 1 --rollout.group_size 2 --steps 2"
    )
    assert any(0 < line["problems/all_wrong"] < 1 for line in assert_replays(run))


def test_an_update_with_a_huge_gradient_is_skipped(workshop):
    frozen = json_lines(workshop.train("--optim.skip_grad_norm 1e-9", out="frozen") / "metrics.jsonl")
    first, *later = (norm for line in frozen for norm in line["grad_norms"])
    metrics = assert_replays(workshop.train(f"--optim.skip_grad_norm {(first + min(later)) / 2}"))
    assert 0 < sum(line["skipped_updates"] for line in metrics) < 6


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_reward_rises(workshop, method):
    run = workshop.train(
        f"--method {method} --reward.function tests.rewards:starts_right --steps 70 --data.shots 10",
        "--rollout.prompts 10 --rollout.demo_prompts 10 --rollout.group_size 12 --rollout.max_tokens 6",
        "--optim.lr 3e-3 --optim.final_lr constant --checkpoint.every 0 --log.rollouts_every 0",
    )
    rewards = [line["reward"] for line in json_lines(run / "metrics.jsonl")]
    assert max(rewards[:2]) < 0.2
    assert sum(rewards[-5:]) / 5 > 0.5
