"""Saving memory changes no result, and running out of it is survived."""

import pytest
import torch

from fest_fast.methods import Trace
from fest_fast.model.fused_model import FusedModel
from fest_fast.model.packing import micro_batches
from fest_fast.plan.shape import Shape
from tests.tiny import tiny_model

from .parts import tiny_learner
from .replay import assert_replays


def test_recomputing_offloading_and_the_trial_of_the_worst_case_leave_no_mark(workshop, capsys):
    flags = "--optim.recompute_above 30 --optim.offload_optimizer true --optim.offload_reference true"
    assert_replays(workshop.train(flags, "--model.preflight true --steps 2"))
    assert "recomputed above 30; optimiser on the host; reference on the host" in capsys.readouterr().out


def kept_bytes(model, tokens, recompute_above):
    """What autograd really holds after the forward pass, the weights aside."""
    held = {}

    def note(tensor):
        held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    (batch,) = micro_batches([Trace([3], [4] * (tokens // 2))] * 2, tokens, model.causal_lm.device)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(batch, lambda head: head.hidden, recompute_above)
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    return sum(storage.nbytes() for address, storage in held.items() if address not in weights)


@pytest.mark.parametrize(("family", "dtype", "size"), [("llama", "float32", 4), ("qwen3", "bfloat16", 2)])
def test_the_estimate_of_activations_is_what_autograd_keeps(family, dtype, size):
    model = tiny_model(family, num_hidden_layers=16, hidden_size=128, head_dim=32, intermediate_size=512)
    estimate = 16 * 64 * Shape.of(model.config).layer_activation_bytes(size, liger=False)
    learner = tiny_learner(
        model, method="grpo", model__dtype=dtype, model__layers="torch", model__attention="sdpa"
    )
    learner.optimizer.zero_gradient()
    model = learner.policy.fused
    assert kept_bytes(model, 64, recompute_above=64) == pytest.approx(estimate, rel=0.05)
    assert kept_bytes(model, 128, recompute_above=64) == pytest.approx(estimate, rel=0.1)
    assert kept_bytes(model, 64, recompute_above=0) < 0.1 * estimate


@pytest.mark.parametrize(("dtype", "size"), [("float32", 4), ("bfloat16", 2)])
def test_the_estimate_counts_the_scores_that_eager_attention_keeps(dtype, size):
    model = tiny_model("gemma2")
    shape = Shape.of(model.config)
    estimate = 1024 * (2 * shape.layer_activation_bytes(size, liger=False) + shape.score_bytes(size, 512))
    learner = tiny_learner(model, method="grpo", model__dtype=dtype)
    learner.optimizer.zero_gradient()
    assert kept_bytes(learner.policy.fused, 1024, recompute_above=1024) == pytest.approx(estimate, rel=0.1)
    assert not Shape.of(tiny_model().config).score_bytes(size, 512)


@pytest.fixture
def scarce_memory(monkeypatch):
    """Has chosen passes with gradient fail as a GPU's allocator would. Returns the sizes that were tried."""

    def install(fails):
        tried, forward = [], FusedModel.forward

        def run(model, batch, *rest):
            if torch.is_grad_enabled():
                tried.append(batch.lengths)
                if fails(tried):
                    raise torch.OutOfMemoryError("CUDA out of memory")
            return forward(model, batch, *rest)

        monkeypatch.setattr(FusedModel, "forward", run)
        return tried

    return install


def test_running_out_in_the_middle_of_an_update_retries_it_smaller(workshop, scarce_memory, capsys):
    scarce_memory(lambda tried: len(tried) == 8)  # in step 2, with part of a gradient already made
    metrics = assert_replays(workshop.train("--optim.micro_batch_tokens 600 --model.preflight false"))
    assert [line["micro_batch_tokens"] for line in metrics] == [600, 300, 300]
    assert "out of memory: going on with optim.micro_batch_tokens = 300" in capsys.readouterr().out


def test_responses_that_all_reach_the_limit_are_tried_before_step_1(workshop, scarce_memory, capsys):
    tried = scarce_memory(lambda tried: max(tried[-1]) > 20)
    message = workshop.refusal(capsys, "--model.preflight true --optim.micro_batch_tokens 40", status=1)
    assert "out of memory with one sequence at a time" in message
    assert tried == [[16 + 9 - 1, 9, 7], [16 + 9 - 1]]
    assert not (workshop.folder / "run/metrics.jsonl").exists()


@pytest.mark.gpu
def test_a_real_lack_of_memory_is_survived():
    learner = tiny_learner(tiny_model(intermediate_size=16_384, num_hidden_layers=8), method="grpo")
    traces = [Trace([3], [4] * 512) for _ in range(24)]

    def backward():
        learner.optimizer.zero_gradient()
        learner.policy.policy_gradient(traces, torch.ones(24, device="cuda"), 1.0, 0.0)
        return learner.optimizer.gradient

    learner.policy.micro_batch_tokens = learner.policy.recompute_above = 24 * 512  # about 24 GiB
    expected = backward().clone()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(8 * 2**30 / torch.cuda.mem_get_info()[1])
    try:
        actual = learner.policy.shrinking_to_fit(backward)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert learner.policy.micro_batch_tokens < 24 * 512
    assert (actual - expected).norm() < 1e-3 * expected.norm()
