"""Runs every example in docs/kernels.md and in the last release's, against the same loss on full logits."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from fest_kernels import reference
from tests.released.manual import snippets
from tests.tiny import tiny_model, tiny_tokenizer

from .cases import DEVICE, make_case

PAGE = (Path(__file__).parents[2] / "docs/kernels.md").read_text()
# The release's is a case of its own only where it differs.
each_loss_example, each_trainer_example, each_trl_example = (
    pytest.mark.parametrize("example", dict.fromkeys(both), ids=lambda _: "example")
    for both in zip(
        re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), snippets("kernels", "python"), strict=True
    )
)
HEADS = {
    "qwen2": {},
    "granite": {"logits_scaling": 8.0},
    "cohere": {"logit_scale": 0.25},
    "gemma2": {"final_logit_softcapping": 0.5},
    "phi": {},  # it has a bias
}


def run(example):
    exec(example, names := {})
    return names


def assert_same_loss(ours, plain, leaves):
    actual, expected = ([loss, *torch.autograd.grad(loss, leaves)] for loss in (ours, plain))
    assert all(gradient.any() for gradient in expected[1:3])
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["weighted_sft", "gspo", "dpo"])
@each_loss_example
def test_the_three_losses(example, name, small_chunks):
    lengths = [3, 2, 1, 4, 12, 6]
    case = make_case(sum(lengths))
    inputs, weights = (*case.leaves()[:2], case.targets), case.advantages[:6]
    owner = torch.arange(6).repeat_interleave(torch.tensor(lengths)).to(DEVICE)
    sums = torch.zeros(6, device=DEVICE).index_add(0, owner, reference.token_logprobs(*inputs)[0])
    if name == "weighted_sft":
        arguments, plain = [weights], -(weights * sums).sum() / len(owner)
    elif name == "gspo":
        means = sums / owner.bincount()
        old = means.detach() + torch.tensor([0, 1e-4, -1e-4, 0.1, 0.1, -0.1], device=DEVICE)
        ratio = (means - old).exp()
        clipped = torch.where(weights > 0, ratio.clamp(max=1.0004), ratio.clamp(min=0.9997))
        arguments, plain = [old, weights], -(clipped * weights).mean()
    else:
        ratios = sums - (ref := sums.detach() + 5 * weights)
        arguments, plain = [ref], F.softplus(0.1 * (ratios[1::2] - ratios[::2])).mean()
    assert_same_loss(run(example)[name](inputs, lengths, *arguments), plain, inputs[:2])


@pytest.mark.parametrize(("family", "adapted"), [*((family, False) for family in HEADS), ("granite", True)])
@pytest.mark.parametrize("mask_type", [torch.bool, torch.int64], ids=str)
@each_trainer_example
def test_in_another_trainer(example, family, adapted, mask_type):
    model, ids = tiny_model(family, **HEADS[family]).to(DEVICE), torch.randint(20, (2, 6), device=DEVICE)
    if model.lm_head.bias is not None:
        torch.nn.init.normal_(model.lm_head.bias)
    if adapted:
        peft = pytest.importorskip("peft")
        model = peft.get_peft_model(
            model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
        )
    mask = torch.tensor([[0, 0, 1, 1, 1, 1], [0, 1, 1, 1, 0, 0]], device=DEVICE, dtype=mask_type)
    advantages = torch.tensor([1.0, -2.0], device=DEVICE)
    logprobs = model(ids).logits[:, :-1].log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
    old = logprobs.detach() - 0.1
    plain = -((logprobs - old).exp() * advantages[:, None])[mask[:, 1:] == 1].mean()
    ours = run(example)["policy_loss"](model, ids, torch.ones_like(ids), mask, old, advantages)
    assert_same_loss(ours, plain, [x for x in model.parameters() if x.requires_grad])


@pytest.mark.parametrize("family", ["granite", "gemma2"])
@each_trl_example
def test_under_trls_trainer(example, family, tmp_path, monkeypatch):
    trl = pytest.importorskip("trl")
    from datasets import Dataset

    def trained():
        settings = trl.GRPOConfig(
            tmp_path,
            max_steps=2,
            num_iterations=2,
            num_generations=4,
            per_device_train_batch_size=4,
            max_completion_length=6,
            temperature=0.7,
            entropy_coef=0.1,
            optim="sgd",
            learning_rate=0.1,
            bf16=False,
            use_cpu=DEVICE == "cpu",
            save_strategy="no",
            report_to="none",
        )
        model, prompts = tiny_model(family, **HEADS[family]), Dataset.from_dict({"prompt": ["say 1"]})
        trl.GRPOTrainer(
            model, lambda **_: [0.0, 1.0, 1.0, 0.0], settings, prompts, processing_class=tiny_tokenizer()
        ).train()
        return torch.cat([x.detach().cpu().flatten() for x in model.parameters()])

    start = torch.cat([x.detach().flatten() for x in tiny_model(family, **HEADS[family]).parameters()])
    expected = trained() - start
    original = trl.trainer.utils._ChunkedLogProbFunction
    monkeypatch.setattr(trl.trainer.utils, "_ChunkedLogProbFunction", original)  # so that it is put back
    monkeypatch.setattr(original, "apply", None)
    run(example)
    assert (trained() - start - expected).norm() < 1e-3 * expected.norm()
