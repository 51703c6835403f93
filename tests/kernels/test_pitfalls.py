"""Faults that other fused losses have shipped."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

import fest_kernels
from fest_kernels import reference
from fest_kernels._torch_backend import TorchBackend
from fest_kernels._triton.backend import TritonBackend

from .cases import DEVICE, FUNCTIONS, Case, assert_right, make_case, on_both_backends

every_function = pytest.mark.parametrize("function", FUNCTIONS)


def near(level, **options):
    """A case whose every logit is within a few units of `level`."""
    case = make_case(spread=1.0)
    case.hidden[:, 0], case.weight[:, 0] = level, 1.0
    return Case(case.hidden, case.weight, case.targets, options=options)


@every_function
@pytest.mark.parametrize("level", [-100.0, 100.0])
def test_logits_far_from_zero_are_exact(backend, function, level):
    case = near(level)
    case.frozen = ("hidden",)  # its first column's gradient is 0 by cancellation, in any implementation
    assert_right(case, function, backend)


@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_a_certain_token_has_a_logprob_of_at_most_zero(backend, temperature):
    case = make_case(200, spread=100.0)
    targets = (case.hidden @ case.weight.T).argmax(1)
    logprobs, entropy = fest_kernels.token_logprobs(
        case.hidden, case.weight, targets, temperature=temperature, backend=backend
    )
    assert logprobs.max() == 0
    assert entropy.min() >= 0


@every_function
@pytest.mark.parametrize(("level", "softcap"), [(120.0, 30.0), (0.0, 1e5)])
def test_a_soft_cap_gives_the_models_own_logprobs(backend, function, level, softcap):
    assert_right(near(level, softcap=softcap), function, backend)


@pytest.mark.parametrize("name", ["hidden", "weight"])
def test_offsets_past_2_to_the_31_are_reached(backend, name):
    case = make_case(40, 16, 40, torch.float16)
    stride = 2**31 // 32
    # Untouched pages cost no memory on the CPU.
    wide = torch.empty(39 * stride + 16, dtype=torch.float16, device=DEVICE).as_strided((40, 16), (stride, 1))
    dense = case.run(fest_kernels, "grpo_loss", backend=backend)
    setattr(case, name, wide.copy_(getattr(case, name)))
    torch.testing.assert_close(case.run(fest_kernels, "grpo_loss", backend=backend), dense)


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS[:2])
def test_a_thousand_chunks_add_up_in_fp32(backend, function, monkeypatch):
    # The interpreter takes 50 ms a chunk; sums rounded to bf16 already fail this at 100.
    chunks = 100 if (backend, DEVICE) == ("triton", "cpu") else 1000
    case = make_case(chunks, 16, 32, torch.bfloat16)
    _, (_, whole) = assert_right(case, function, backend)
    monkeypatch.setattr(TorchBackend if backend == "torch" else TritonBackend, "most_rows", 1)
    _, (_, chunked) = case.run(fest_kernels, function, backend=backend)
    # Rounding each chunk's product, or the running sum, changes a third of the values or more.
    assert (chunked == whole).float().mean() > 0.97


@pytest.mark.parametrize("layout", ["dense", "strided", "stride 0"])
@pytest.mark.parametrize("output", [0, 1], ids=["logprobs", "entropy"])
def test_each_token_gets_its_own_upstream_gradient(backend, layout, output):
    case, values = make_case(4), torch.tensor([0.0, 1.0, -2.0, 3.0], device=DEVICE)
    upstream = {"dense": values, "strided": values.repeat_interleave(2)[::2], "stride 0": values[2].expand(4)}

    def gradients(module, **keywords):
        leaves = case.leaves()[:2]
        outputs = module.token_logprobs(*leaves, case.targets, **keywords)
        return torch.autograd.grad(outputs[output], leaves, upstream[layout])

    torch.testing.assert_close(
        gradients(fest_kernels, backend=backend), gradients(reference), rtol=0, atol=1e-4
    )


@every_function
@pytest.mark.parametrize("layout", ["transposed", "strided", "offset"])
def test_non_contiguous_inputs_are_read_rightly(backend, function, layout):
    def relaid(x):
        if layout == "transposed":
            return x.t().contiguous().t()
        return (
            torch.stack([x, x], -1)[..., 1]
            if layout == "strided"
            else torch.cat([x[..., :1], x], -1)[..., 1:]
        )

    case = make_case(bias=True)
    for name in ("hidden", "weight", "bias", "targets", "old", "advantages", "cu_seqlens"):
        setattr(case, name, relaid(getattr(case, name)))
    assert_right(case, function, backend)


@every_function
@pytest.mark.parametrize("frozen", [("weight", "bias"), ("hidden",), ("hidden", "weight")], ids="+".join)
def test_frozen_inputs_leave_the_other_gradients_right(backend, function, frozen):
    case = make_case(bias=True)
    case.frozen = frozen
    assert_right(case, function, backend)


@every_function
def test_a_second_backward_pass_gives_the_same_gradient(backend, function):
    case = make_case()
    leaves = case.leaves()
    _, scalar = case.forward(fest_kernels, function, *leaves, backend=backend)
    first = torch.autograd.grad(3 * scalar, leaves[:2], retain_graph=True)
    expected = [gradient.clone() for gradient in first]
    torch.testing.assert_close(list(torch.autograd.grad(3 * scalar, leaves[:2])), expected)
    torch.testing.assert_close(list(first), expected, rtol=0, atol=0)


@every_function
@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 1), (1, 0), (2, 2)])
def test_a_second_derivative_is_an_error(function, first, second):
    case = make_case(bias=True)
    leaves = case.leaves()
    _, scalar = case.forward(fest_kernels, function, *leaves)
    (gradient,) = torch.autograd.grad(scalar, leaves[first], create_graph=True)
    assert torch.equal(gradient, case.run(fest_kernels, function)[1][first])
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(scalar + gradient.square().sum(), leaves[second])


@every_function
@pytest.mark.parametrize("tokens", [0, 9])
def test_no_counted_token_gives_zeros(backend, function, tokens):
    case = make_case(tokens, bias=True)
    case.targets.fill_(-100)
    case.old.fill_(torch.nan)
    case.advantages.fill_(torch.inf)
    outputs, gradients = assert_right(case, function, backend)
    assert not any(x.any() for x in outputs + gradients)


@pytest.mark.parametrize("boundaries", [[0, 0, 4, 4, 9, 9], [0]])
def test_an_empty_sequence_sums_to_zero(backend, boundaries):
    case = make_case(boundaries[-1])
    case.cu_seqlens = torch.tensor(boundaries, device=DEVICE)
    (ratios, _), _ = assert_right(case, "sequence_logratios", backend)
    assert not ratios[::2].any()


def test_an_overflowing_ratio_that_is_clipped_or_unused_does_no_harm(backend):
    case = make_case(2)
    case.old, case.advantages = torch.tensor([[-500.0, -500.0], [1.0, 0.0]], device=DEVICE)
    assert_right(case, "grpo_loss", backend)


@on_both_backends([torch.float32, torch.bfloat16], function=FUNCTIONS)
def test_a_bias_of_minus_infinity_bans_a_token(backend, function, dtype, gpu_tiles):
    case = make_case(dtype=dtype, bias=True)
    case.bias[:200] = -1e4
    case = Case(case.hidden, case.weight, case.targets.clamp(min=200), case.bias)
    expected = assert_right(case, function, backend)
    case.bias[:200] = -torch.inf
    torch.testing.assert_close(case.run(fest_kernels, function, backend=backend), expected)


def test_a_tiny_scale_survives_fp16_under_loss_scaling(backend):
    case = make_case(dtype=torch.float16)

    def gradients(scale):
        leaves = case.leaves()[:2]
        out = fest_kernels.grpo_loss(
            *leaves, case.targets, None, case.advantages, scale=scale, backend=backend
        )
        return torch.autograd.grad(out.loss / scale, leaves)

    torch.testing.assert_close(gradients(2**-24), gradients(1.0))


def test_a_sharded_weight_is_refused_with_the_remedy():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        weight = DTensor.from_local(torch.zeros(4, 8), init_device_mesh("cpu", (2,)), [Shard(0)])
        with pytest.raises(TypeError, match=r"weight is a DTensor.*full_tensor"):
            fest_kernels.token_logprobs(torch.zeros(1, 8), weight, torch.zeros(1, dtype=torch.int64))
    finally:
        dist.destroy_process_group()
