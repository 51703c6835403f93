"""How much the host asks of a GPU, and how the GPU's memory is taken."""

from functools import cache, partial

import pytest
import torch
from torch._dynamo.testing import CompileCounter

from bench import launches
from fest_fast.methods import Trace
from fest_fast.model import fused_model, optimizer

from .parts import tiny_learner


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the simulated one")
def test_launches_and_waits_do_not_grow():
    found = launches.measure(layers=2)
    most = {
        "a micro-batch's gradient, with LoRA": (383, 0),
        "AdamW and the cast to bf16, with LoRA": (7, 3),
        "a micro-batch's gradient, in full": (327, 0),
        "AdamW and the cast to bf16, in full": (7, 3),
        "staging a checkpoint": (104, 1),
        "the embedded engine's first 16 tokens": (1987, 5),
        "and twice as many": (3957, 8),
    }
    for name, counts in found.items():
        assert 0 < counts.launches <= most[name][0] and counts.waits == most[name][1], name
    *_, first, twice = found.values()
    assert twice.written - first.written < 3 * 2**20  # a cache repeated for each query head makes it 15 MiB


def _gradient(learner):
    learner.optimizer.zero_gradient()
    traces = [Trace([0, 4], [5, 6, 7]), Trace([0, 5], [8, 9])]
    learner.policy.likelihood_gradient(traces, torch.ones(2, device=learner.policy.device))
    return learner.optimizer.gradient


def test_small_gradients_add_up_as_large_ones_do_even_after_a_pass_that_failed(monkeypatch):
    learner = tiny_learner(model__dtype="bfloat16", optim__micro_batch_tokens=64)
    norm = learner.policy.model.model.layers[1].post_attention_layernorm.weight
    with norm.register_hook(lambda _: 1 / 0), pytest.raises(ZeroDivisionError):
        _gradient(learner)
    together = _gradient(learner)
    for name, value in (("_MOST_HELD", 8), ("SMALL_GRADIENT", 0)):
        monkeypatch.setattr(optimizer, name, value)
        torch.testing.assert_close(together, _gradient(learner))


@pytest.mark.slow
def test_adapted_layers_share_their_compiled_graphs(monkeypatch):
    torch.compiler.reset()
    counter, graphs = CompileCounter(), []
    monkeypatch.setattr(
        fused_model, "_compiled", cache(partial(torch.compile, dynamic=True, backend=counter))
    )
    policy = tiny_learner(model__lora_rank=2, model__compile=True, model__layers="torch").policy
    for layer in policy.model.model.layers:
        layer.register_forward_hook(lambda *_: graphs.append(counter.frame_count))
    policy.logprobs([Trace([0, 4], [5, 6, 7])])
    assert graphs[0] == graphs[1] > 0


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch cannot say what its settings are")
@pytest.mark.parametrize("own", ["", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
def test_training_has_expandable_segments_unless_the_user_has_set_the_allocator(monkeypatch, own):
    monkeypatch.delenv("PYTORCH_ALLOC_CONF", raising=False)
    monkeypatch.delenv("PYTORCH_CUDA_ALLOC_CONF", raising=False)
    torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
    if own:
        monkeypatch.setenv(own, "max_split_size_mb:512")
    tiny_learner()
    assert torch._C._accelerator_getAllocatorSettings() == f"expandable_segments:{not own}"
