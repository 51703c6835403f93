"""Any causal model trains with the gradient of its own forward pass, or is refused with the cause."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.qwen3_moe import modeling_qwen3_moe

from fest_fast import InputError, evaluate, export
from fest_fast.cli import main
from fest_fast.methods import Trace
from fest_fast.model.family_check import traits_of
from fest_fast.model.liger_layers import liger_parts
from fest_fast.model.loading import load_as_stored, load_model, paper_config
from fest_fast.model.packing import micro_batches, side_by_side
from fest_fast.plan.shape import Shape
from tests.families import BALANCED, EXPERTS, FAMILIES, save_family
from tests.tiny import save_tiny, tiny_model, tiny_tokenizer

from .parts import sweep, tiny_learner
from .replay import LOUD, assert_replays
from .runs import assert_same_weights, json_lines, weights
from .test_sharding import needs_sharding

SHORT = "--steps 1 --rollout.prompts 2 --rollout.demo_prompts 2 --optim.lr 1e-3 --checkpoint.every 0"
SHORT += " --optim.adam_eps 1e-5"  # a bias on the keys has no gradient, and Adam would magnify its rounding


@pytest.mark.parametrize("family", sweep(FAMILIES, quick=["phi", "gemma3", "gemma2", "lfm2"]))
def test_a_family_replays_and_can_be_planned(workshop, tmp_path, capsys, family):
    model, attention = save_family(tmp_path / "model", family), FAMILIES[family][0]
    memory = "--optim.micro_batch_tokens 60 --optim.recompute_above 30"
    (line,) = assert_replays(workshop.train(LOUD, SHORT, memory, f"--model.path {model}"))
    assert line["logprob_gap"] < 1e-4
    said = " ".join(capsys.readouterr().out.split())
    assert (f"own {attention} attention" in said) == ("packing" in said) == (attention != "packed")
    assert main(["plan", str(workshop.recipe), "--model.path", str(model), "--device", "gh200"]) == 0
    assert "It fits" in capsys.readouterr().out
    scores = evaluate(tmp_path / "run", tmp_path / "data.jsonl", {"samples": 1, "engine": "transformers"})
    assert scores["benchmarks"]["data"]["problems"] == 10


@pytest.mark.parametrize("family", sweep(["glm4_moe", "falcon"], quick=["glm4_moe"]))
def test_adapters_leave_fused_experts_alone_and_load_in_peft(workshop, tmp_path, family):
    if family == "falcon":  # its linear layers are a subclass
        sizes = {"vocab_size": 24, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
        AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes)).save_pretrained(
            tmp_path / "model"
        )
        tiny_tokenizer().save_pretrained(tmp_path / "model")
    else:
        save_family(tmp_path / "model", family, num_hidden_layers=4)
    run, ids = (
        workshop.train(SHORT, f"--model.path {tmp_path}/model --model.lora_rank 2"),
        torch.arange(20)[None],
    )
    base, final = (AutoModelForCausalLM.from_pretrained(path) for path in (tmp_path / "model", run / "final"))
    assert not torch.allclose(base(ids).logits, final(ids).logits, atol=1e-4)
    adapted = pytest.importorskip("peft").PeftModel.from_pretrained(base, run / "final/adapter")
    torch.testing.assert_close(adapted(ids).logits, final(ids).logits, rtol=0, atol=1e-5)
    assert not [name for name, _ in adapted.named_parameters() if ".experts." in name and "lora" in name]


def test_adapters_go_only_where_they_train_and_any_other_is_refused_by_name(workshop, tmp_path, capsys):
    flags = f"{SHORT} --model.path {save_family(tmp_path / 'model', 'mamba')} --model.lora_rank 2"
    for target, cause in (("dt_proj", "would get no gradient"), ("out_proj", "peft refuses it")):
        message = workshop.refusal(capsys, flags, f"--model.lora_targets in_proj {target}")
        assert (
            f"{target} cannot be adapted" in message and f"{cause}: choose among in_proj, x_proj" in message
        )
    assert_replays(named := workshop.train(flags, "--model.lora_targets in_proj x_proj", out="named"))
    assert_same_weights(run := workshop.train(flags), named)
    adapters = load_file(run / "final/adapter/adapter_model.safetensors")
    assert len(adapters) == 8 and all(weight.any() for weight in adapters.values())


def test_a_checkpoint_with_an_adapter_that_never_trained_still_opens(workshop, tmp_path, monkeypatch):
    flags = f"{SHORT} --model.path {save_family(tmp_path / 'model', 'mamba')} --model.lora_rank 2"
    flags += " --model.lora_targets in_proj x_proj dt_proj"
    with monkeypatch.context() as earlier_release:
        layers = [f"backbone.layers.{n}.mixer.{x}_proj" for n in (0, 1) for x in ("in", "x", "dt")]
        earlier_release.setattr("fest_fast.training.learner.layers_to_adapt", lambda *_: layers)
        earlier_release.setattr("fest_fast.training.inputs.require_targets", lambda *_: None)
        run = workshop.train(flags, "--checkpoint.every 1")
    exported = load_file(export(run / "checkpoints/1", tmp_path / "out") / "model.safetensors")
    torch.testing.assert_close(exported, weights(run), rtol=0, atol=0)
    assert len(json_lines(workshop.train(flags, "--steps 2") / "metrics.jsonl")) == 2


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        pytest.param("qwen3_moe", "--method sft", marks=pytest.mark.slow),
        ("qwen3_moe", "--method fest-dpo --optim.micro_batch_tokens 1 --log.term_grad_norms true"),
        ("qwen3_moe", "--method grpo --loss.entropy_coef 0 --loss.keep_tied 0.5 --rollout.prompts 8"),
        ("qwen3_moe", "--method relift --loss.queue_size 1 --rollout.demo_prompts 6"),
        pytest.param(
            "qwen3_moe", "--model.lora_rank 2 --model.lora_targets q_proj v_proj", marks=pytest.mark.slow
        ),
        ("gpt_oss", "--optim.recompute_above 0"),  # padded
        pytest.param("qwen3_moe", "--model.compile true --optim.recompute_above 20", marks=pytest.mark.slow),
    ],
)
def test_a_routers_loss_is_the_models_own_on_each_sequence(workshop, tmp_path, capsys, family, flags):
    model = save_family(tmp_path / "model", family, **BALANCED | {"router_aux_loss_coef": 0.7})
    assert_replays(workshop.train(SHORT, f"--model.path {model}", flags))
    assert "auxiliary loss is added with weight 0.7" in capsys.readouterr().out


@pytest.mark.parametrize(
    "shard", [pytest.param("false", marks=pytest.mark.slow), pytest.param("true", marks=needs_sharding)]
)
def test_a_routers_loss_is_the_same_on_two_ranks(workshop, tmp_path, shard):
    model = save_family(tmp_path / "model", "qwen3_moe")
    flags = f"--model.path {model} --optim.shard {shard} --loss.entropy_coef 0 --optim.micro_batch_tokens 30"
    result = workshop.launch(SHORT, flags, "--rollout.prompts 6", ranks=2, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    assert_replays(workshop.folder / "run")


def test_a_routers_loss_is_added_only_if_asked_for_and_one_of_another_form_is_refused(monkeypatch):
    assert not traits_of(tiny_model("qwen3_moe", **EXPERTS, router_aux_loss_coef=0.3).config).router_coef
    own = modeling_qwen3_moe.load_balancing_loss_func
    monkeypatch.setattr(modeling_qwen3_moe, "load_balancing_loss_func", lambda *given: own(*given) ** 2)
    with pytest.raises(InputError, match="auxiliary loss is not the usual one"):
        traits_of(tiny_model("qwen3_moe", **EXPERTS, **BALANCED | {"router_aux_loss_coef": 1e-3}).config)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_files_are_not_widened_and_lose_no_digit(tmp_path, dtype):
    model = tiny_model("gemma3_text").to(dtype)
    model.model.norm.weight.data = torch.linspace(0, 1, 32)
    model.save_pretrained(tmp_path)
    ours, exact = (
        load(str(tmp_path), AutoConfig.from_pretrained(tmp_path)) for load in (load_as_stored, load_model)
    )
    assert sum(x.dtype == torch.float32 for x in ours.parameters()) == 1
    for part in ("named_parameters", "named_buffers"):
        found = {name: x.float() for name, x in getattr(ours, part)()}
        torch.testing.assert_close(found, dict(getattr(exact, part)()), rtol=0, atol=0)


@pytest.mark.slow
def test_a_step_on_the_real_gpt2_replays(workshop):
    flags = "--model.path openai-community/gpt2 --rollout.prompts 1 --rollout.demo_prompts 1"
    run = workshop.train(
        SHORT, flags, "--rollout.group_size 2 --optim.updates_per_step 1 --optim.skip_grad_norm inf"
    )
    assert assert_replays(run)[0]["logprob_gap"] < 1e-3


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("bert", {}, "a token sees those after it"),
        ("t5", {}, "not a causal decoder"),
        (
            "llama",
            {
                "rope_parameters": {
                    "rope_type": "longrope",
                    "rope_theta": 100.0,
                    "original_max_position_embeddings": 16,
                    "short_factor": [1.0] * 4,
                    "long_factor": [2.0] * 4,
                },
                "head_dim": 8,
            },
            "changes the RoPE of all beside it",
        ),
    ],
)
def test_what_cannot_be_exact_is_refused_before_its_weights_are_read(
    workshop, tmp_path, capsys, family, changes, cause
):
    AutoConfig.for_model(family, num_hidden_layers=1, **changes).save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    assert cause in workshop.refusal(capsys, f"--model.path {tmp_path / 'model'}")


def test_a_window_that_only_the_mask_holds_is_found_however_wide():
    config = tiny_model("phimoe", num_local_experts=2, sliding_window=4096).config
    assert traits_of(config).padded
    config.sliding_window = None
    assert not traits_of(config).padded


def test_the_real_head_is_held_to_what_the_miniature_showed():
    policy = tiny_learner(tiny_model("granite", logits_scaling=4.0)).policy
    assert policy.fused.traits.logit_scale == 0.25
    policy.fused.traits = replace(policy.fused.traits, logit_scale=0.5)
    with pytest.raises(InputError, match="scaled and capped"):
        policy.logprobs([Trace([3], [4])])


@pytest.mark.parametrize(
    ("family", "changes", "parts"),
    [
        ("qwen3", {}, {"rms_norm", "swiglu"}),
        ("llama", {"hidden_act": "gelu"}, {"rms_norm"}),
        ("helium", {}, None),  # its RoPE turns neighbours
        ("gemma", {}, None),
    ],
)
def test_liger_replaces_only_the_same_functions(family, changes, parts):
    model = tiny_model(family, **changes)
    found = {fused.__name__ for _, fused in liger_parts(model)} if traits_of(model.config).liger else None
    assert found == parts


def test_padded_micro_batches_count_their_padding():
    traces = [Trace([3, 4], [5] * length) for length in (9, 1, 1, 1, 8, 2, 30)]
    batches = list(micro_batches(traces, 20, torch.device("cpu"), padded=True))
    assert [tuple(side_by_side(batch)[0].shape) for batch in batches] == [(1, 31), (2, 10), (4, 3)]


def test_experts_count_in_full_for_memory_and_as_used_for_work():
    """Qwen3-30B-A3B, whose card gives 30.5B parameters, 29.9B outside the embeddings, and 3.3B active."""
    sizes = {"num_hidden_layers": 48, "head_dim": 128, "tie_word_embeddings": False}
    shape = Shape.of(AutoConfig.for_model("qwen3_moe", **sizes))
    active = shape.active_parameters + 2 * shape.vocab * shape.width
    assert [shape.parameters, shape.layer_parameters, active] == pytest.approx(
        [30.5e9, 29.9e9, 3.3e9], abs=6e7
    )
    assert shape.forward_flop(1, 1) < 2 * active


def test_the_stop_ids_of_training_are_saved(workshop, tmp_path):
    model = save_tiny(tmp_path / "model", eos_token_id=2)
    run = workshop.train(SHORT, f"--model.path {model}")
    assert AutoModelForCausalLM.from_pretrained(run / "final").generation_config.eos_token_id == [1, 2]


@pytest.mark.slow
def test_a_copy_of_the_papers_model_is_told_both_settings(tmp_path, capsys):
    rope = {"rope_type": "default", "rope_theta": 10_000.0}
    paper_config(rope_parameters=rope, max_position_embeddings=4096).save_pretrained(tmp_path)
    advice = "model.rope_theta = 40000 and model.max_positions = 16384"
    plan = ["plan", "fest-dpo", "--device", "gh200", "--model.path", str(tmp_path)]
    assert main(plan) == 2
    assert advice in capsys.readouterr().err
    assert main([*plan, "--model.max_positions", "16384"]) == 0
    assert advice in capsys.readouterr().out
