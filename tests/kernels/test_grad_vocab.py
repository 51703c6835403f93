"""`grad_vocab`: what stays exact, how near the rest is, and what it costs."""

import pytest
import torch

import fest_kernels
from bench.memory import peak_bytes
from bench.real_states import MODELS, real_states
from fest_kernels import reference
from fest_kernels._backend import MIB

from .cases import DEVICE, DTYPES, FUNCTIONS, assert_right, make_case
from .test_cost import multiplications  # noqa: F401


def peaked_case(tokens=48, vocab=1500, dtype=torch.float32, **options):
    """As in a trained model, a few columns are likely everywhere, and the rows have a part in common."""
    case, random = make_case(tokens, 32, vocab, spread=0.5, **options), torch.Generator().manual_seed(2)
    case.hidden[:, 0] = 4
    case.weight[:, 0] = (-0.5 * (1 + torch.randperm(vocab, generator=random)).log()).to(DEVICE) + 3
    case.hidden, case.weight = case.hidden.to(dtype), case.weight.to(dtype)
    case.bias = None if case.bias is None else case.bias.mul(0.1).to(dtype)
    case.__post_init__()
    return case


def error(ours, true):
    return float((ours.double() - true.double()).norm() / true.double().norm())


def both_ways(case, function, backend, **keywords):
    return [case.run(fest_kernels, function, backend=backend, grad_vocab=x, **keywords) for x in (0.1, 1)]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    "options", [{}, {"bias": True, "softcap": 30.0, "temperature": 0.9}], ids=["", "all"]
)
def test_outputs_and_the_targets_columns_are_exact_and_the_rest_is_near(backend, function, options):
    case = peaked_case(**options)
    (outputs, gradients), (exact_outputs, exact) = both_ways(case, function, backend)
    torch.testing.assert_close(outputs, exact_outputs, rtol=0, atol=0)
    of_hidden, of_weight, *of_bias = map(error, gradients, exact)
    assert 1e-6 < of_hidden < 1.5e-3 and 1e-6 < of_weight < 1.5e-3 and max(of_bias, default=0) < 1e-6
    columns = case.targets[case.targets >= 0]
    for ours, true in zip(gradients[1:], exact[1:], strict=True):
        torch.testing.assert_close(ours[columns], true[columns], rtol=1e-5, atol=1e-5)
    # Dropping the cold columns would leave their rows at 0, and one profile would lose their signs.
    assert torch.cosine_similarity(gradients[1], exact[1], dim=1, eps=1e-30).median() > 0.8


@pytest.mark.parametrize("function", ["token_logprobs", "sequence_loss"])
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_in_16_bits_it_is_as_near_as_plain_torch_must_be(backend, function, dtype):
    assert_right(peaked_case(dtype=dtype), function, backend, grad_vocab=0.1)


def test_hoppers_tiles(gpu_tiles):
    assert_right(peaked_case(20, 600, torch.bfloat16), "grpo_loss", "triton", grad_vocab=0.2)


@pytest.mark.parametrize("frozen", ["hidden", "weight"])
def test_a_frozen_part_leaves_the_others_gradient_as_it_was(backend, frozen):
    case = peaked_case()
    _, gradients = case.run(fest_kernels, "grpo_loss", backend=backend, grad_vocab=0.1)
    case.frozen = (frozen,)
    _, (alone,) = case.run(fest_kernels, "grpo_loss", backend=backend, grad_vocab=0.1)
    assert alone.equal(gradients[frozen == "hidden"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_many_chunks_add_to_the_callers_sum(backend, dtype, monkeypatch):
    """Later sequences have larger gradients, so fp16's unit changes while repairs are waiting."""
    monkeypatch.setattr(
        fest_kernels._call.backend_named(backend, torch.empty(0, device=DEVICE)), "most_rows", 8
    )
    case = peaked_case(dtype=dtype)
    inputs, bounds = (case.hidden, case.weight, case.targets), range(0, 49, 8)
    sums = torch.ones((2, *case.weight.shape), device=DEVICE)
    for total, share in zip(sums, (0.1, 1), strict=True):
        keywords = {"backend": backend, "weight_grad": total, "grad_vocab": share}
        fest_kernels.sequence_loss(*inputs, bounds, lambda x, _, own: 2**own.start * x.sum(), **keywords)
    cold = torch.ones(len(case.weight), dtype=torch.bool, device=DEVICE)
    cold[case.weight[:, 0].topk(300).indices], cold[case.targets.clamp(min=0)] = False, False
    assert error(sums[0] - 1, sums[1] - 1) < 1e-3
    assert 1e-3 < error(sums[0, cold] - 1, sums[1, cold] - 1) < 0.2


@pytest.mark.parametrize("scale", [1e-25, 0.0])
def test_a_tiny_loss_picks_the_same_columns(backend, scale):
    case, results = peaked_case(), []
    for each in (1.0, scale):
        hidden, weight, _ = case.leaves()
        inputs = hidden, weight, case.targets, None, case.advantages
        out = fest_kernels.grpo_loss(*inputs, scale=each, backend=backend, grad_vocab=0.1)
        results.append((torch.autograd.grad(out.loss, hidden)[0].double(), float(out.left_out)))
    torch.testing.assert_close(results[1][0], scale * results[0][0], rtol=1e-4, atol=1e-5 * scale)
    assert results[1][1] == pytest.approx(results[0][1] if scale else 0, rel=1e-3)


@pytest.mark.parametrize("temperature", [1.0, 3.0])
def test_left_out_is_the_share_of_the_gradients_norm_on_the_cold_columns(backend, temperature):
    case = peaked_case(temperature=temperature)
    hidden, weight, _ = case.leaves()
    logits = (hidden @ weight.T).detach().requires_grad_()
    eye = torch.eye(len(weight), device=DEVICE)
    reference.token_logprobs(logits, eye, case.targets, temperature=temperature)[0].sum().backward()
    squares = logits.grad.square().sum(0)
    cold = squares.index_fill(0, case.targets.clamp(min=0), torch.inf).sort().values[:-160]
    expected = pytest.approx(float((cold.sum() / squares.sum()).sqrt()), rel=1e-3)

    inputs, written = (hidden, weight, case.targets), torch.zeros((), device=DEVICE)
    keywords = {"temperature": temperature, "backend": backend, "grad_vocab": 0.1}
    out = fest_kernels.sequence_loss(*inputs, [0, 48], lambda x, *_: x.sum(), **keywords)
    fest_kernels.sequence_logratios(
        *inputs, case.old, case.cu_seqlens, left_out=written, **keywords
    ).sum().backward()
    assert (float(out.left_out), float(written)) == (expected, expected)
    assert fest_kernels.grpo_loss(*inputs, None, case.advantages, backend=backend).left_out == 0


def test_it_takes_a_fifth_of_a_product_where_there_were_two(backend, multiplications):  # noqa: F811
    """Beside two products with the weight for a few vectors, whatever the number of tokens."""
    case = peaked_case(100, 1600)
    case.run(fest_kernels, "grpo_loss", backend=backend, grad_vocab=0.1, workspace_bytes=4 * MIB)
    assert sum(multiplications) / case.weight.numel() == 120 + {"torch": 49, "triton": 65}[backend]


@pytest.mark.parametrize("function", ["grpo_loss", "sequence_loss"])
def test_it_holds_no_more_memory(function):
    case = peaked_case(512, 8000)
    held = [
        peak_bytes(lambda x=x: case.run(fest_kernels, function, grad_vocab=x), case.hidden.device)
        for x in (0.1, 1)
    ]
    assert 4 * MIB < held[0] <= held[1]


def test_it_compiles_whole():
    case = peaked_case()
    hidden, weight, _ = case.leaves()

    def losses():
        out = fest_kernels.grpo_loss(hidden, weight, case.targets, None, case.advantages, grad_vocab=0.1)
        scores = fest_kernels.token_logprobs(hidden, weight, case.targets, grad_vocab=0.1)
        return out.loss + scores[1].sum(), out.left_out

    each = [way() for way in (losses, torch.compile(losses, fullgraph=True, backend="aot_eager"))]
    torch.testing.assert_close(*[(*x, *torch.autograd.grad(x[0], (hidden, weight))) for x in each])


@pytest.mark.parametrize("share", [0, -0.1, 10, float("nan")])
def test_a_share_out_of_range_is_refused(share):
    with pytest.raises(ValueError, match="grad_vocab is a share"):
        peaked_case().run(fest_kernels, "token_logprobs", grad_vocab=share)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_on_real_models_the_error_is_under_that_of_bf16_logits(shared, name):
    states = real_states(name, shared / "data/openr1-100.parquet", 1024, torch.device(DEVICE))
    exact, rounded = states.gradients(), states.gradients_of_bf16_logits()
    for ours, plain, true in zip(states.gradients(grad_vocab=0.1), rounded, exact, strict=True):
        assert error(ours, true) < min(0.006, error(plain, true))
