import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fest_kernels
from fest_kernels import reference

from .cases import DEVICE, DTYPES, FUNCTIONS, assert_right, make_case, on_both_backends

every_function = pytest.mark.parametrize("function", FUNCTIONS)
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


@on_both_backends(DTYPES, function=FUNCTIONS, head=["plain", "all"])
def test_matches_with_hoppers_tiles(backend, function, dtype, head, gpu_tiles):
    options = {"bias": True, "softcap": 5.0, "temperature": 0.6} if head == "all" else {}
    assert_right(make_case(150, 80, 300, dtype, **options), function, backend)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "triton"])
@every_function
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    tokens=st.integers(1, 300),
    width=st.integers(1, 70),
    vocab=st.integers(1, 5000),
    seed=st.integers(0, 1000),
    bias=st.booleans(),
    softcap=st.sampled_from([None, 2.0, 30.0]),
    temperature=st.sampled_from([1.0, 0.6, 2.0]),
    workspace_bytes=st.sampled_from([None, 5_000_000]),
)
def test_matches_at_any_shape(backend, function, workspace_bytes, **shape):
    assert_right(make_case(**shape), function, backend, workspace_bytes=workspace_bytes)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "triton"])
@every_function
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(
    tokens=st.integers(16, 200),
    width=st.integers(8, 70),
    vocab=st.integers(16, 1200),
    dtype=st.sampled_from(DTYPES[1:]),
    spread=st.sampled_from([0.3, 3.0, 10.0]),
    bias=st.booleans(),
)
def test_matches_at_any_shape_in_16_bits(backend, function, **shape):
    assert_right(make_case(**shape), function, backend)


@pytest.mark.slow
@every_function
def test_matches_on_a_trace_of_8192_tokens(backend, function):
    case = make_case(8192, 32, 500)
    case.bounds, case.cu_seqlens = [0, 8192], torch.tensor([0, 8192], device=DEVICE)
    assert_right(case, function, backend, workspace_bytes=12_000_000)


@every_function
@every_dtype
def test_matches_on_the_path_that_the_torch_backend_takes_on_a_gpu(function, dtype, monkeypatch):
    case = make_case(dtype=dtype, bias=True, softcap=5.0)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert_right(case, function, "torch", workspace_bytes=50_000)


def test_matches_with_the_paired_reduction_that_a_gpu_gets(monkeypatch):
    from fest_kernels._triton import matrix_kernels

    monkeypatch.setattr(matrix_kernels, "INTERPRETED", type(matrix_kernels.INTERPRETED)(False))
    assert_right(make_case(5, 16, 30), "grpo_loss", "triton")


def test_matches_when_tiles_span_several_groups_and_merges(gpu_tiles, monkeypatch):
    from fest_kernels._triton import tiles

    monkeypatch.setattr(tiles, "SMALL_FP32", tiles.SMALL_FP32._replace(group=2))
    assert_right(make_case(130, 16, 64 * 33 + 5), "grpo_loss", "triton")


@pytest.mark.gpu
@every_function
@pytest.mark.parametrize(("width", "vocab"), [(1536, 151_936), (3584, 152_064)])
def test_matches_at_the_papers_shape(function, width, vocab):
    assert_right(make_case(4500, width, vocab, torch.bfloat16), function, "triton")


def test_the_reference_gives_values_worked_by_hand():
    hidden, weight = torch.ones(4, 1), torch.tensor([[0.0], [math.log(3)]])  # p = (1/4, 3/4)
    targets, advantages = torch.tensor([1, 1, 0, 0]), torch.tensor([1.0, -1.0, 1.0, -1.0])
    out = reference.grpo_loss(
        hidden, weight, targets, torch.full((4,), math.log(0.5)), advantages, 0.2, 0.3, 2, 1
    )
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert out.loss.item() == pytest.approx(-2 * (1.3 - 1.5 + 0.5 - 0.8) - 4 * entropy)
    ratios = reference.sequence_logratios(hidden, weight, targets, -torch.ones(4), torch.tensor([0, 3, 4]))
    assert ratios.tolist() == pytest.approx([math.log(9 / 64) + 3, math.log(1 / 4) + 1])


def test_on_policy_equals_old_logprobs_of_the_same_weights(backend):
    case = make_case()
    case.old = fest_kernels.token_logprobs(case.hidden, case.weight, case.targets, backend=backend)[0]
    expected = case.run(fest_kernels, "grpo_loss", backend=backend)
    case.old = None
    torch.testing.assert_close(case.run(fest_kernels, "grpo_loss", backend=backend), expected)


def test_grpo_loss_without_gradient_gives_the_same_loss(backend):
    case = make_case()
    expected, _ = case.run(fest_kernels, "grpo_loss", backend=backend)
    with torch.no_grad():
        outputs, _ = case.forward(fest_kernels, "grpo_loss", *case.leaves(), backend=backend)
    torch.testing.assert_close(list(outputs), expected)


def test_infinite_bounds_mean_no_clip(backend):
    case = make_case()
    inputs = (case.hidden, case.weight, case.targets, case.old, case.advantages, math.inf, math.inf)
    out = fest_kernels.grpo_loss(*inputs, backend=backend)
    expected = -((out.logprobs - case.old).exp() * case.advantages)[case.targets >= 0].sum()
    torch.testing.assert_close(out.loss, expected)


@on_both_backends(DTYPES, function=FUNCTIONS)
def test_two_calls_give_the_same_bits(backend, function, dtype):
    case = make_case(*((5000, 256, 20_000) if DEVICE == "cuda" else (70, 32, 400)), dtype)
    first, second = (case.run(fest_kernels, function, backend=backend) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
