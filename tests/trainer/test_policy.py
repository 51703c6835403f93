import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from unittest.mock import Mock, patch

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bench.workload import update_phase
from fest_fast.methods import Group, Part, Rollout, Tally, Trace
from fest_fast.model import attention
from fest_fast.model.fused_model import FusedModel
from fest_fast.model.packing import micro_batches, size_of
from fest_kernels._torch_backend import TorchBackend
from tests.tiny import tiny_model

from .parts import made_up, rollouts_of, tiny_learner


@pytest.mark.parametrize(
    ("betas", "z", "w"),
    [
        ((0.1, 0.01, 0.01), [0.4, 1.0], [0.401312, 0.268941]),
        ((0.005, 0.01, 0.05), [2.0, 1.0], [0.119203, 0.268941]),
    ],
)
def test_z_and_w_of_the_worked_example(betas, z, w):
    learner, (group,), tally = tiny_learner(loss__betas=betas), made_up([[1, 0]], demos=True), Tally()
    traces = [group.prompt.demo, *group.rollouts]
    for trace, logprobs, ratio in zip(traces, learner.policy.logprobs(traces), (30, -10, -70), strict=True):
        trace.ref_logprobs = logprobs - ratio / len(logprobs)
    learner.optimizer.zero_gradient()
    learner.method.on_demos(Part.of("demos", [group]), tally)
    seen = tally.summary()
    assert [seen["z_min"], seen["z_max"]] == pytest.approx(sorted(z))
    assert [seen["w_min"], seen["w_max"]] == pytest.approx(sorted(w), abs=1e-6)


def test_packed_sequences_do_not_see_each_other():
    policy, traces = tiny_learner().policy, rollouts_of(made_up([[0, 0]] * 3))
    for trace, packed in zip(traces, policy.logprobs(traces), strict=True):
        logits = (
            tiny_model()
            .to(policy.device)(torch.tensor([trace.prompt + trace.response], device=policy.device))
            .logits
        )
        alone = logits[0, len(trace.prompt) - 1 : -1].log_softmax(-1)[
            range(len(trace.response)), trace.response
        ]
        torch.testing.assert_close(packed, alone)


@pytest.mark.parametrize("method", ["fest-dpo", "fest-grpo", "grpo"])
def test_one_ragged_batch_gives_one_gradient_in_1_2_and_7_micro_batches(method):
    rewards, gradients = [[1, 0, 0], [0, 1, 1, 0]], []
    tokens = size_of(rollouts_of(made_up(rewards)))
    for count, capacity in ((1, tokens), (2, tokens - 1), (7, 1)):
        learner = tiny_learner(method=method, optim__micro_batch_tokens=capacity)
        problems = Part.of("problems", made_up(rewards))
        assert len(list(micro_batches(problems.rollouts, capacity, torch.device("cpu")))) == count
        learner.optimizer.zero_gradient()
        learner.method.on_problems(problems, Tally())
        learner.method.on_demos(Part.of("demos", made_up(rewards, demos=True)), Tally())
        gradients.append(learner.optimizer.gradient)
    assert all((gradient - gradients[0]).norm() < 1e-5 * gradients[0].norm() for gradient in gradients)


def with_holes(group, draw):
    """A tool has written about a third of each response, even at its start or its end."""

    def mask(trace):
        flags = [draw.random() < 0.6 for _ in trace.response]
        flags[draw.randrange(len(flags))] = True
        return bytes(flags)

    demo = group.prompt.demo
    rollouts = [
        Rollout(r.prompt, r.response, mask(r), cut_off=False, verdict=r.verdict) for r in group.rollouts
    ]
    return Group(replace(group.prompt, demo=Trace(demo.prompt, demo.response, mask(demo))), rollouts)


@pytest.mark.parametrize(
    ("family", "capacity"), [("llama", 999), ("llama", 1), ("gemma2", 40)]
)  # it is padded
def test_tokens_outside_the_mask_are_attended_to_and_never_reach_the_head(family, capacity, monkeypatch):
    draw, tally, rows = random.Random(0), Tally(), []
    problems, demos = (
        [with_holes(group, draw) for group in made_up([[1, 0, 0], [0, 0, 0]], seed, demos=True)]
        for seed in (1, 2)
    )
    plain = tiny_model(family)
    plain.config._attn_implementation = "eager"  # sdpa leaves out Gemma's cap
    loud = {"loss__entropy_coef": 0.3, "loss__betas": (0.9, 0.2, 0.5)}
    learner = tiny_learner(
        tiny_model(family),
        optim__micro_batch_tokens=capacity,
        model__kernels="torch",
        loss__average="sequences",
        **loud,
    )

    def own_scores(trace):
        """log p and H from full logits, at the tokens that the policy wrote."""
        ids, own = torch.tensor(trace.prompt + trace.response), torch.tensor(list(trace.loss_mask[1:])).bool()
        every = plain(ids[None, :-1]).logits[0].log_softmax(-1)
        return every.gather(1, ids[1:, None])[own, 0], -(every.exp() * every).sum(-1)[own]

    def ratio(trace):
        """Against a made-up reference, under which each token is a tenth less likely."""
        logprobs = own_scores(trace)[0].detach()
        trace.ref_logprobs = (logprobs - 0.1).to(learner.policy.device)
        return 0.1 * len(logprobs)

    def pg_and_bonus(groups, advantages):
        scores = [own_scores(rollout) for rollout in rollouts_of(groups)]
        pg = sum(-4 * a * logprobs.mean() / 6 for a, (logprobs, _) in zip(advantages, scores, strict=True))
        return pg - 0.3 * torch.cat([entropy for _, entropy in scores]).mean()

    pairs = [(group.prompt.demo, rollout) for group in demos for rollout in group.rollouts]
    z = torch.tensor([0.5, 0.2, 0.2, 0.9, 0.9, 0.9]) * torch.tensor([ratio(d) - ratio(r) for d, r in pairs])
    nll = torch.stack([-own_scores(demo)[0].mean() for demo, _ in pairs])
    w, centred = torch.sigmoid(-z), [2 / 3, -1 / 3, -1 / 3, 0, 0, 0]
    (pg_and_bonus(problems, centred) + (w * nll).mean() + pg_and_bonus(demos, -w)).backward()
    expected = torch.cat([parameter.grad.flatten() for parameter in plain.parameters()])

    learner.optimizer.zero_gradient()
    learner.method.on_demos(Part.of("demos", demos), tally)
    multiply = TorchBackend._multiply
    monkeypatch.setattr(TorchBackend, "_multiply", lambda self, x: rows.append(len(x)) or multiply(self, x))
    learner.method.on_problems(Part.of("problems", problems), tally)
    assert (learner.optimizer.gradient.cpu() - expected).norm() < 1e-5 * expected.norm()
    assert tally.summary()["z"] == pytest.approx(float(z.mean()), abs=1e-5)
    rollouts = rollouts_of(problems)
    assert sum(rows) == sum(sum(r.loss_mask) for r in rollouts) < 0.8 * sum(len(r.response) for r in rollouts)


@pytest.fixture
def passes(monkeypatch):
    """How often each trace has run, and under "tokens" how many inputs, by the kind of pass."""
    seen, forward = Counter(), FusedModel.forward

    def counted(model, batch, *rest):
        trained = model.causal_lm.lm_head.weight.requires_grad
        kind = "reference" if not trained else "gradient" if torch.is_grad_enabled() else "plain"
        seen.update((trace, kind) for trace in batch.traces)
        seen["tokens", kind] += len(batch.input_ids)
        return forward(model, batch, *rest)

    monkeypatch.setattr(FusedModel, "forward", counted)
    return lambda of: [seen[of, kind] for kind in ("reference", "plain", "gradient")]


@pytest.mark.parametrize("method", ["fest-dpo", "fest-grpo"])
@pytest.mark.parametrize("fits", [True, False], ids=["groups fit", "groups do not fit"])
def test_a_step_does_no_needless_work(method, fits, passes):
    learner = tiny_learner(
        method=method, loss__entropy_coef=0.0, optim__micro_batch_tokens=999 if fits else 1
    )
    problems, demos = made_up([[1, 0], [1, 1], [0, 0], [0, 1]]), made_up([[0, 0]] * 4, demos=True)
    demos[1] = replace(demos[1], prompt=demos[0].prompt)  # the same demo, twice in one update
    demos[2] = replace(demos[2], prompt=demos[0].prompt)  # and again in the next
    update_phase(learner, {"problems": problems, "demos": demos})
    assert [passes(group.rollouts[0]) for group in problems] == [[0, 0, 1], [0, 0, 0], [0, 0, 0], [0, 1, 1]]
    old, first = int(method == "fest-grpo"), int(not fits)
    assert [passes(group.rollouts[0]) for group in demos] == [[1, 0, 1]] * 2 + [[1, old, 1]] * 2
    assert [passes(demos[index].prompt.demo) for index in (0, 3)] == [[1, 2 * first, 2], [1, first, 1]]


@pytest.mark.parametrize("method", ["grpo", "grpo-g", "relift-g", "hpt-g", "luffy", "fest-grpo-fixed"])
@pytest.mark.parametrize("kl_coef", [0.0, 0.1])
def test_a_rollout_with_no_advantage_gets_old_logprobs_only_for_the_kl_term(method, kl_coef, passes):
    learner, rewards = (
        tiny_learner(method=method, loss__kl_coef=kl_coef),
        [[1, 0, 1]] * 2 + [[1, 1, 1], [0, 0.5, 1]],
    )
    problems, demos = made_up(rewards), made_up(rewards * (method != "grpo"), demos=True)
    if method.startswith("relift"):
        learner.method.after_step = lambda step, tally: None  # these demos are not among its shots
    update_phase(learner, {"problems": problems, "demos": demos})
    kl = int(kl_coef > 0)
    assert [passes(r) for r in rollouts_of(problems[2:])] == [[kl, kl, 1]] * 3 + [
        [kl, 1, 1],
        [kl, kl, 1],
        [kl, 1, 1],
    ]
    assert all(passes(rollout) == [0, 0, 1] for rollout in rollouts_of(demos[2:3]))


def test_a_groups_prompt_runs_once_in_every_kind_of_pass(passes):
    demos = made_up([[0, 1, 0, 0]] * 2, demos=True)
    update_phase(tiny_learner(), {"problems": [], "demos": demos})
    rollouts = [len(g.prompt.ids) - 1 + sum(len(r.response) for r in g.rollouts) for g in demos]
    shown = [group.prompt.demo for group in demos]
    assert min(len(group.prompt.ids) for group in demos) > 1
    assert passes("tokens") == [
        sum(rollouts) + sum(map(len, shown)),
        rollouts[1],
        sum(rollouts) + sum(len(demo.response) for demo in shown),
    ]


@pytest.mark.parametrize("method", ["fest-dpo", "fest-grpo"])
def test_rollouts_are_scored_once_and_no_micro_batch_makes_a_copy_of_the_heads_gradient(method):
    learner = tiny_learner(tiny_model(vocab_size=501), method=method, model__kernels="torch")
    (group,) = made_up([[0, 1, 0]], demos=True)
    learner.policy.score_reference([group.prompt.demo, *group.rollouts])
    learner.optimizer.zero_gradient()
    rows, copies = [], []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, _, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            made = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.shape == (501, 32)]
            copies.extend(x for x in made if x.untyped_storage().data_ptr() not in known)
            return result

    known = {
        x.untyped_storage().data_ptr()
        for x in (learner.optimizer.gradient, *learner.policy.model.parameters())
    }
    multiply = TorchBackend._multiply
    with (
        patch.object(TorchBackend, "_multiply", lambda self, x: rows.append(len(x)) or multiply(self, x)),
        Watch(),
    ):
        learner.method.on_demos(Part.of("demos", [group]), Tally())
    assert sum(rows) == sum(len(r.response) for r in group.rollouts) + 2 * len(group.prompt.demo.response)
    assert not copies


def bottom_right(query, key, value, query_bounds, key_bounds, scale, left):
    """What flash-attn's varlen kernels compute, by their documented mask."""
    outputs = []
    for (a, b), (c, d) in zip(pairwise(query_bounds.tolist()), pairwise(key_bounds.tolist()), strict=True):
        behind = torch.arange(b - a)[:, None] + (d - c) - (b - a) - torch.arange(d - c)
        mask = ((behind >= 0) & (behind <= (left if left >= 0 else d))).to(query.device)
        q, k, v = (x.transpose(0, 1) for x in (query[a:b], key[c:d], value[c:d]))
        outputs.append(
            F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True).transpose(0, 1)
        )
    return torch.cat(outputs)


def flash_stand_in(
    q,
    k,
    v,
    *,
    cu_seqlens_q,
    cu_seqlens_k,
    max_seqlen_q,
    max_seqlen_k,
    softmax_scale,
    causal,
    window_size=(-1, 0),
):
    assert causal and (max_seqlen_q, max_seqlen_k) == (cu_seqlens_q.diff().max(), cu_seqlens_k.diff().max())
    return bottom_right(q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, window_size[0])


def varlen_stand_in(q, k, v, cu_q, cu_k, max_q, max_k, *, scale, window_size, enable_gqa=False):
    assert (max_q, max_k) == (cu_q.diff().max(), cu_k.diff().max())
    return bottom_right(q, k, v, cu_q, cu_k, scale, window_size[0])


@pytest.mark.parametrize("name", attention.ATTENTION)
@pytest.mark.parametrize("window", [None, 3])
def test_each_attention_gives_a_shared_prompt_the_models_own_gradient(name, window, monkeypatch):
    """The fused kernels need a GPU. There the start-up check holds them to this, on a shared prompt."""
    monkeypatch.setattr(attention, "_flash_function", lambda device: flash_stand_in)
    monkeypatch.setattr(attention, "varlen_attn", varlen_stand_in)
    changes = {
        "use_sliding_window": bool(window),
        "sliding_window": window,
        "max_window_layers": 1,
        "pad_token_id": 5,
    }
    learner, plain = (
        tiny_learner(tiny_model("qwen2", **changes), method="grpo"),
        tiny_model("qwen2", **changes),
    )
    used = Mock(wraps=attention.ATTENTION[name])
    monkeypatch.setattr(learner.policy.fused, "attention", used)
    long, short = [3, 4, 5, 6, 7, 8], [9, 5]
    traces = [
        Trace(p, list(range(4, 4 + n)))
        for p, n in [(long, 2), (short, 9), (long, 1), ([3], 2), (long, 9), (short, 1)]
    ]
    learner.optimizer.zero_gradient()
    learner.policy.likelihood_gradient(traces, torch.ones(len(traces), device=learner.policy.device))
    for trace in traces:
        logits = plain(torch.tensor([trace.prompt + trace.response])).logits[0, len(trace.prompt) - 1 : -1]
        F.cross_entropy(logits, torch.tensor(trace.response), reduction="sum").backward()
    assert used.call_count == 2 and used.call_args.args[0].keys is not None  # each layer, on a shared prompt
    expected = torch.cat([parameter.grad.flatten() for parameter in plain.parameters()])
    torch.testing.assert_close(learner.optimizer.gradient.cpu(), expected, rtol=1e-4, atol=1e-4)


def test_a_test_that_patches_a_missing_name_fails():
    with pytest.raises(AttributeError, match="FusedModel has no _attention to replace"):
        tiny_learner().policy.fused._attention = "flash"


def test_30_tiny_updates_in_bf16_track_fp32():
    def change(dtype):
        learner = tiny_learner(method="grpo", model__dtype=dtype, optim__lr=1e-6, optim__final_lr="constant")
        masters = [
            x for name, x in learner.optimizer.state_dict().tensors.items() if name.startswith("weight/")
        ]
        start, update = (
            torch.cat([x.flatten() for x in masters]),
            Part.of("problems", made_up([[1, 0, 0]] * 2)),
        )
        for _ in range(30):
            learner.optimizer.zero_gradient()
            learner.method.reinforce(update, Tally())
            learner.optimizer.update(1)
        model = learner.policy.model
        assert model.model.rotary_emb.inv_freq.dtype == torch.float32
        assert all(
            torch.equal(p, x.to(getattr(torch, dtype)))
            for p, x in zip(model.parameters(), masters, strict=True)
        )
        return torch.cat([x.flatten() for x in masters]) - start

    exact, rounded = change("float32"), change("bfloat16")
    assert (rounded - exact).norm() < 0.2 * exact.norm()  # with bf16 masters it is near 1


def test_a_gradient_that_is_not_finite_changes_nothing():
    optimizer = tiny_learner().optimizer
    before = {name: tensor.clone() for name, tensor in optimizer.state_dict().tensors.items()}
    optimizer.zero_gradient()
    optimizer.gradient[5] = torch.nan
    assert optimizer.update(1)[1]
    torch.testing.assert_close(optimizer.state_dict().tensors, before, rtol=0, atol=0)
