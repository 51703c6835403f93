"""Varlen attention, Liger's layers, and the check that guards them."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch
import triton.language as tl

from fest_fast import InputError, RunError
from fest_fast.methods import Trace
from fest_fast.model import liger_layers
from fest_fast.model.attention import ATTENTION
from fest_fast.model.loading import paper_config
from fest_fast.model.packing import micro_batches
from fest_fast.model.preflight import check_fast_parts
from fest_fast.plan import auto
from fest_fast.plan.devices import NAMED, present
from fest_fast.recipe.schema import ModelSettings, Recipe
from fest_kernels._triton.backend import TritonBackend
from tests.tiny import save_tiny, tiny_model

from .parts import tiny_learner
from .replay import assert_replays
from .runs import json_lines


@pytest.fixture
def liger(monkeypatch):
    """The real kernels. Under the interpreter they lack libdevice, and get bare floats for scalars."""
    pytest.importorskip("liger_kernel")
    if not torch.cuda.is_available():
        from liger_kernel.ops import rms_norm
        from triton.runtime import interpreter

        convert = interpreter._implicit_cvt
        monkeypatch.setattr(rms_norm, "rsqrt", lambda x: 1 / tl.sqrt(x))
        monkeypatch.setattr(
            interpreter,
            "_implicit_cvt",
            lambda x: tl.full((), x, tl.float32) if type(x) is float else convert(x),
        )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_a_run_on_ligers_layers_replays(workshop, liger, tmp_path, family, capsys, monkeypatch):
    calls = []
    for name in ("rms_norm", "swiglu", "rope"):
        real = getattr(liger_layers, name)
        monkeypatch.setattr(
            liger_layers, name, lambda *x, _n=name, _f=real, **k: calls.append(_n) or _f(*x, **k)
        )
    model = save_tiny(tmp_path / "m", family, num_hidden_layers=1)
    run = workshop.train(
        f"--model.layers liger --model.path {model} --steps 1 --optim.recompute_above 0",
        "--method grpo --rollout.prompts 2 --rollout.group_size 2 --rollout.max_tokens 3",
        "--loss.entropy_coef 0.1 --model.preflight false",
    )
    assert "layers: liger" in capsys.readouterr().out
    assert set(calls) == {"rms_norm", "swiglu", "rope"}
    calls.clear()
    assert_replays(run)
    assert not calls  # other models in the process stay plain


def test_the_check_passes_sound_parts_and_names_a_wrong_layer(liger, monkeypatch):
    monkeypatch.setattr("fest_fast.model.preflight._LENGTHS", ((4, 6), (4, 1), (1, 5)))
    learner = tiny_learner(model__layers="liger", model__kernels="triton")
    check_fast_parts(learner.policy.model, learner.method.recipe.model)
    rope = liger_layers.rope
    monkeypatch.setattr(liger_layers, "rope", lambda q, k, cos, sin: rope(q, k, cos, -sin))
    with pytest.raises(RunError, match=r'differs from plain torch.*set model.layers = "torch"'):
        check_fast_parts(learner.policy.model, learner.method.recipe.model)


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.slow), "bfloat16"])
def test_a_kernel_with_a_wrong_gradient_stops_the_run(workshop, capsys, monkeypatch, dtype):
    flags = f"--model.kernels triton --model.preflight true --model.dtype {dtype} --steps 1 --method grpo"
    workshop.train(flags, out="sound")
    right = TritonBackend.logit_gradient
    monkeypatch.setattr(TritonBackend, "logit_gradient", lambda *inputs: right(*inputs) * 1.1)
    assert 'set model.kernels = "torch"' in workshop.refusal(capsys, flags, status=1)


def leaking(batch, query, key, value, scale, window):
    (whole,) = micro_batches([Trace([0], [0] * len(query))], len(query), query.device)
    return ATTENTION["sdpa"](whole, query, key, value, scale, window)


def aligned_at_the_top(batch, query, key, value, scale, window):
    """Right for sequences that share no prompt."""
    first_keys = [seen[:own] for seen, own in zip(batch.seen, batch.lengths, strict=True)]
    plain = micro_batches([Trace([0], [0] * own) for own in batch.lengths], len(query), query.device)
    index = torch.from_numpy(np.concatenate(first_keys)).to(query.device)
    return ATTENTION["sdpa"](next(plain), query, key[index], value[index], scale, window)


@pytest.mark.parametrize(
    ("attention", "fault"),
    [(leaking, "differs"), (aligned_at_the_top, "differs"), (lambda *x, **k: 1 / 0, "fails")],
)
def test_attention_that_leaks_or_fails_is_named(monkeypatch, attention, fault):
    learner = tiny_learner()
    monkeypatch.setitem(ATTENTION, "flash", attention)
    with pytest.raises(RunError, match=f'"flash" {fault}.*set model.attention = "sdpa"'):
        check_fast_parts(learner.policy.model, ModelSettings(attention="flash"))


def test_torchs_varlen_attention_takes_our_arguments():
    (batch,) = micro_batches([Trace([0, 0], [0] * 4), Trace([0, 0], [0] * 3)], 8, torch.device("meta"))
    inputs = [
        torch.empty(8, n, 64, dtype=torch.bfloat16, device="meta", requires_grad=True) for n in (4, 2, 2)
    ]
    output = ATTENTION["varlen"](batch, *inputs, 0.125, None)
    assert [x.shape for x in torch.autograd.grad(output.sum(), inputs)] == [x.shape for x in inputs]


@pytest.mark.parametrize(
    ("installed", "expected"),
    [(True, ("flash", "liger", "vllm")), (False, ("varlen", "torch", "transformers"))],
)
def test_a_gpu_gets_the_best_parts_that_are_installed(monkeypatch, installed, expected):
    monkeypatch.setattr(auto, "find_spec", lambda name: installed)
    monkeypatch.setattr(auto, "flash_module", lambda arch: installed)
    recipe = auto.resolve(Recipe(), paper_config(), NAMED["h100"])
    assert (recipe.model.attention, recipe.model.layers, recipe.rollout.engine) == expected
    assert (recipe.model.dtype, recipe.model.kernels, recipe.model.preflight) == ("bfloat16", "triton", True)
    assert "auto" not in recipe.values().values()


@pytest.mark.parametrize(
    "change", [{"model.attention": "varlen"}, {"model.layers": "liger"}, {"rollout.engine": "vllm"}]
)
def test_a_part_that_cannot_run_is_refused_and_not_replaced(monkeypatch, change):
    monkeypatch.setattr(auto, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=next(iter(change))):
        auto.resolve(Recipe().changed(change), paper_config(), present(torch.device("cpu")))


@pytest.mark.gpu
@pytest.mark.parametrize("attention", ["flash", "varlen"])
@pytest.mark.parametrize("window", [False, True])
def test_a_bf16_run_with_fused_attention_passes_its_checks(workshop, tmp_path, attention, window):
    if attention == "flash" and not find_spec("flash_attn"):
        pytest.skip("flash-attn is not installed")
    sliding = {"use_sliding_window": window, "sliding_window": 8, "max_window_layers": 1}
    model = save_tiny(tmp_path / "m", "qwen2", head_dim=128, **sliding)
    run = workshop.train(f"--model.path {model} --model.dtype auto --model.attention {attention}")
    assert all(line["logprob_gap"] < 0.03 for line in json_lines(run / "metrics.jsonl"))


@pytest.mark.slow
def test_compiled_layers_replay_and_are_compiled_once_for_all_lengths(workshop, tmp_path):
    graphs = torch._dynamo.utils.counters["stats"]
    graphs.clear()  # of other tests'
    model = save_tiny(tmp_path / "m", "qwen2", num_hidden_layers=3)
    flags = (
        f"--model.path {model} --model.compile true --optim.micro_batch_tokens 40 --optim.recompute_above 30"
    )
    assert_replays(workshop.train(flags))
    compiled = graphs["unique_graphs"]
    assert 0 < compiled <= 12  # four pieces of a layer: with gradient, without, and frozen
    policy = (
        learner := tiny_learner(tiny_model("qwen2"), model__compile=True, optim__micro_batch_tokens=1)
    ).policy
    traces = [
        Trace([3], [4] * length) for length in (1, 2, 8, 32, 64, 100, 4096)
    ]  # past that a CPU sums otherwise
    learner.optimizer.zero_gradient()
    policy.score_reference(traces)
    policy.likelihood_gradient(traces, torch.ones(7, device=policy.device))
    policy.logprobs(traces)
    assert graphs["unique_graphs"] == compiled


def test_compiling_takes_the_place_of_liger():
    recipe = Recipe().changed({"model.compile": True})
    assert auto.resolve(recipe, paper_config(), NAMED["h100"], assume_installed=True).model.layers == "torch"
    with pytest.raises(InputError, match="fuses the layers itself"):
        auto.resolve(
            recipe.changed({"model.layers": "liger"}), paper_config(), NAMED["h100"], assume_installed=True
        )
