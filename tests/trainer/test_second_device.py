"""Every tensor is where a GPU needs it, and the host does not wait for each micro-batch."""

import gc
from dataclasses import replace

import pytest
import torch

from fest_fast.cli import main
from fest_fast.methods.registry import METHODS
from fest_fast.model import policy
from fest_fast.model.packing import micro_batches
from fest_fast.model.weights import Weights
from fest_fast.recipe.schema import RolloutSettings
from fest_fast.rollout.loop import GroupRequest
from fest_fast.rollout.transformers_engine import TransformersEngine
from tests.second_device import GPU, second_device
from tests.tiny import save_tiny, tiny_model

from .parts import sweep, tiny_learner
from .replay import assert_replays
from .runs import json_lines
from .sampling import sample

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests have a real one")
FLAGS = "--model.kernels torch --model.layers torch --model.preflight false --log.tensorboard false"
FLAGS += " --steps 1 --checkpoint.every 0 --rollout.max_tokens 3 --loss.queue_size 1"
FLAGS += " --rollout.prompts 2 --rollout.demo_prompts 2 --rollout.group_size 2"
OFFLOADING = "--optim.offload_optimizer true --optim.offload_reference true"
REFRESHED = "spin --loss.refresh_every 1"
CASES = {name: f"--method {name}" for name in METHODS} | {
    "gspo, kl": "--loss.objective gspo --loss.kl_coef 0.1 --loss.keep_tied 0.5",
    "lora": "--model.lora_rank 2",
    "masked, by sequence": "--loss.mask_cut_off true --loss.average sequences",
    "cispo, capped": "--loss.objective cispo --loss.importance_cap 2 --rollout.resample 1",
}
QUICK = ["fest-dpo", "srft", "gspo, kl", "cispo, capped"]  # between them, every kind of pass


@pytest.fixture(scope="module")
def tiny_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"), num_hidden_layers=1)


@pytest.fixture
def device():
    with second_device() as device:
        yield device


@pytest.mark.parametrize("name", sweep(CASES, QUICK))
def test_a_step_never_waits_in_a_micro_batch(workshop, device, monkeypatch, name):
    flags, waits = CASES[name], []

    def watched(*arguments):
        before = device.waits.copy()
        for batch in micro_batches(*arguments):
            yield batch
            waits.append(device.waits - before)

    monkeypatch.setattr(policy, "micro_batches", watched)
    (metrics,) = json_lines(workshop.train(FLAGS, flags) / "metrics.jsonl")
    assert waits and not any(waits)
    assert ("extra_grad_norms" in metrics) == ("relift" in flags or "mifo" in flags)


@pytest.mark.parametrize(
    ("method", "offloading"),
    [
        ("mifo", ""),
        (REFRESHED, OFFLOADING),
        pytest.param("mifo", OFFLOADING, marks=pytest.mark.slow),
        pytest.param(REFRESHED, "", marks=pytest.mark.slow),
    ],
)
def test_a_checkpoint_is_saved_and_resumed(workshop, capsys, method, offloading):
    for steps in (1, 2):
        with second_device():
            run = workshop.train(FLAGS, f"--method {method} --steps {steps} --checkpoint.every 1", offloading)
    assert "resuming after step 1" in capsys.readouterr().out
    assert_replays(run)


def test_offloading_waits_for_no_copy_and_gives_its_pinned_memory_back(device):
    def waits_in_an_update(offloads):
        learner = tiny_learner(optim__offload_optimizer=offloads, optim__offload_reference=offloads)
        assert bool(device.pinned) == offloads
        device.waits.clear()
        with learner.policy.reference.in_use() as reference:
            assert all(weight.device == GPU for weight in reference.parameters())
        learner.optimizer.zero_gradient()
        learner.optimizer.update(1)
        return device.waits.copy()

    assert waits_in_an_update(offloads=False) == waits_in_an_update(offloads=True)
    gc.collect()
    assert not device.pinned


def test_bf16_recomputing_the_checks_before_step_1_and_evaluations(workshop, device):
    data = workshop.held_out
    flags = "--model.preflight true --model.dtype bfloat16 --model.attention sdpa --optim.recompute_above 0"
    run = workshop.train(FLAGS, flags, f"--eval.files {data} --eval.samples 2 --log.term_grad_norms true")
    assert "eval/avg" in json_lines(run / "metrics.jsonl")[0]
    device.waits.clear()
    assert main(["eval", str(run), str(data), "--engine=transformers"]) == 0
    assert any(line.startswith("transformers_engine") for line in device.waits)


@pytest.mark.parametrize("second", [[0, 4], [0, 4, 5]], ids=["unpadded", "padded"])
def test_sampling_waits_only_when_it_reads_the_tokens(device, second):
    engine = TransformersEngine(tiny_model(num_hidden_layers=1).to(GPU))
    device.waits.clear()
    settings = RolloutSettings(group_size=2, batch_size=4, max_tokens=48)
    sample(engine, [GroupRequest([0, 3]), GroupRequest(second)], settings)
    assert (
        device.waits.total() == 2 + 3 * 48 // 16
    )  # the prompts; each look's random numbers, ids and log-probs


def test_a_tensor_in_the_wrong_place_fails(workshop, device, monkeypatch):
    def with_positions_on_the_host(*arguments):
        return (replace(batch, positions=batch.positions.cpu()) for batch in micro_batches(*arguments))

    monkeypatch.setattr(policy, "micro_batches", with_positions_on_the_host)
    with pytest.raises(RuntimeError, match="both the host and the GPU"):
        workshop.train(FLAGS)


def test_each_kind_of_wait_is_counted(device):
    there = torch.ones(2, device=GPU)
    there.sum().item(), there.tolist(), there.cpu(), there[there > 0], there[torch.tensor([0])]
    torch.tensor([1], device=GPU), torch.ones(2).to(GPU, non_blocking=True)
    assert device.waits.total() == 7
    torch.ones(2).pin_memory().to(GPU, non_blocking=True) + torch.tensor(1.0)
    assert device.waits.total() == 7


def test_loras_frozen_weights_leave_the_device_and_come_back(device):
    settings = {"model__lora_rank": 2, "model__dtype": "bfloat16", "model__kernels": "torch"}
    model = (learner := tiny_learner(**settings)).policy.model
    weights = Weights(model, torch.bfloat16, GPU, offloads_frozen=True)
    before = {name: x.cpu() for name, x in learner.weights.for_engine()}
    weights.make_room()
    assert all(x.is_cuda == x.requires_grad for x in model.parameters())
    assert all(x.is_cuda and torch.equal(x.cpu(), before[name]) for name, x in weights.for_engine())
    weights.take_room_back()
    assert all(x.is_cuda for x in model.parameters())
