"""LoRA against peft's own model, and what it saves."""

import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from fest_fast.methods.registry import METHODS
from tests.kernels.test_cost import multiplications
from tests.tiny import save_tiny, tiny_model

from .parts import made_up, rollouts_of, sweep, tiny_learner
from .replay import LOUD, assert_replays
from .runs import assert_same_run, interrupted
from .test_methods import CASES

__all__ = ["multiplications"]
FLAGS = (
    f"{LOUD} --model.lora_rank 4 --steps 2 --loss.queue_size 3 --optim.extra_lr 5e-3 --log.tensorboard false"
)


@pytest.mark.parametrize("method", sweep(METHODS, quick=["mifo"]))  # FEST has a test below
def test_a_method_with_lora_follows_its_formula(workshop, method):
    metrics = assert_replays(workshop.train(FLAGS, CASES[method]))
    assert method == "sft" or all(line["logprob_gap"] < 1e-5 for line in metrics)


def test_adamws_settings_and_the_warm_up_replay(workshop):
    flags = "--optim.warmup_steps 2 --optim.adam_betas 0.5 0.9 --optim.adam_eps 1e-3 --steps 4 --method grpo"
    flags += " --optim.final_lr 1e-3"
    assert [line["lr"] for line in assert_replays(workshop.train(flags))] == pytest.approx(
        [1.5e-3, 3e-3, 3e-3, 2e-3]
    )


def test_only_adapters_are_checkpointed_and_final_is_merged_with_the_adapter_beside_it(workshop, tmp_path):
    model = save_tiny(tmp_path / "m", "qwen3")
    flags = f"{FLAGS} --model.path {model} --model.lora_targets q_proj down_proj --model.lora_alpha 3"
    flags += " --steps 3 --checkpoint.every 2 --loss.kl_coef 0.3 --optim.recompute_above 0"
    whole = workshop.train(flags, out="whole")
    assert_replays(whole)
    (shard,) = (whole / "checkpoints/3").glob("shard*")
    assert {name.split(".")[-4] for name in load_file(shard)} == {"q_proj", "down_proj"}
    assert all(".lora_" in name for name in load_file(shard))

    ids, base = torch.tensor([[0, 7, 12, 13]]), AutoModelForCausalLM.from_pretrained(model)
    before, merged = base(ids).logits, AutoModelForCausalLM.from_pretrained(whole / "final")
    assert "lora" not in str(merged) and (merged(ids).logits - before).abs().max() > 0.01
    torch.testing.assert_close(
        PeftModel.from_pretrained(base, whole / "final/adapter")(ids).logits, merged(ids).logits
    )

    interrupted(shutil.copytree(whole, workshop.folder / "run"), 2)
    assert_same_run(workshop.train(flags), whole)


def test_a_bf16_files_weights_are_not_widened_and_its_run_keeps_small_changes(
    workshop, tmp_path, tiny_folder
):
    model = shutil.copytree(tiny_folder, tmp_path / "m")
    tiny_model().bfloat16().save_pretrained(model)
    run = workshop.train(
        f"--model.path {model} --model.lora_rank 2 --model.dtype bfloat16 --optim.lr 1e-6 --steps 1"
    )
    name = "model.layers.0.mlp.up_proj.weight"
    trained, start = (load_file(folder / "model.safetensors")[name] for folder in (run / "final", model))
    assert trained.dtype == torch.float32 and 0 < (trained - start).abs().max() < 1e-5


def test_the_reference_takes_no_memory_and_the_frozen_head_two_products(multiplications):
    learner = tiny_learner(model__lora_rank=2)
    assert learner.policy.reference.fused is learner.policy.fused
    traces = rollouts_of(made_up([[0, 1]]))
    learner.optimizer.zero_gradient()
    learner.policy.token_gradient(traces, lambda _, logprobs, entropy: logprobs.sum())
    assert sum(multiplications) == 2 * 24 * 32 * sum(len(trace.response) for trace in traces)


def test_a_change_too_small_for_bf16_reaches_the_engine_on_average():
    model = tiny_model(hidden_size=512, intermediate_size=512, num_hidden_layers=1)
    learner = tiny_learner(model, model__lora_rank=1, model__lora_alpha=1.0, model__dtype="bfloat16")
    layer = model.model.layers[0].mlp.up_proj
    layer.base_layer.weight.data.copy_(
        torch.rand(512, 512).add(1.01).sub(1).clamp(0.6, 0.9) * torch.randn(512, 512).sign()
    )
    layer.lora_A.default.weight.data.fill_(2**-6)
    layer.lora_B.default.weight.data.fill_(2**-6)  # a sixteenth of the step between those weights
    frozen = layer.base_layer.weight.clone()
    assert torch.equal((frozen.float() + 2**-12).bfloat16(), frozen)
    first, again = (dict(learner.weights.for_engine()) for _ in range(2))
    assert first.keys() == dict(tiny_model(num_hidden_layers=1).named_parameters()).keys()
    assert {x.dtype for x in first.values()} == {torch.bfloat16}
    change = first["model.layers.0.mlp.up_proj.weight"].float() - frozen
    assert float(change.mean()) == pytest.approx(2**-12, rel=0.03) and change.abs().max() == 2**-8
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert torch.equal(layer.base_layer.weight, frozen)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (
            "--model.lora_rank 2 --model.lora_targets lm_head",
            "lm_head is none of the decoder's linear layers (q_proj,",
        ),
        (
            "--model.lora_rank 2 --method spin --loss.refresh_every 1",
            "loss.refresh_every moves the reference",
        ),
        ("--model.lora_targets q_proj", "need model.lora_rank above 0"),
        ("--optim.adam_betas 0.9 1", "0 or more, and under 1"),
    ],
)
def test_a_bad_setting(workshop, capsys, flags, cause):
    assert cause in workshop.refusal(capsys, flags)


def test_a_setting_that_came_after_a_run_began_cannot_change_it(workshop, capsys):
    recipe = interrupted(workshop.train("--steps 1"), 1) / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("lora_rank = 0\n", ""))
    assert "model.lora_rank = 0, not 2" in workshop.refusal(capsys, "--model.lora_rank 2")


def test_a_full_runs_recipe_does_not_fix_the_adapters_scale(workshop, unbroken):
    workshop.recipe = unbroken("--steps 1") / "recipe.toml"
    assert "lora_alpha = 8.0" in (workshop.train("--model.lora_rank 4") / "recipe.toml").read_text()
