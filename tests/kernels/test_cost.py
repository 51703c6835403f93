"""The products that a call makes, and the memory that it holds."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fest_kernels
from bench.memory import peak_bytes
from fest_kernels import _gradients, _hot_columns, _torch_backend
from fest_kernels._backend import MIB, Pass
from fest_kernels._grpo_loss import grpo_chunks
from fest_kernels._records import Head
from fest_kernels._triton import tiles
from fest_kernels._triton.backend import TritonBackend

from .cases import DEVICE, FUNCTIONS, make_case


@pytest.fixture
def multiplications(monkeypatch):
    """The size of every matrix product, by the library or by a Triton kernel. They still run."""
    sizes, library, kernel = [], _gradients.multiply_into, TritonBackend._multiply

    def counted_library(out, left, right, **keywords):
        sizes.append(left.numel() * right.shape[1])
        library(out, left, right, **keywords)

    def counted_kernel(self, function, hidden, *arguments, **keywords):
        sizes.append(len(hidden) * self.head.weight.numel())
        kernel(self, function, hidden, *arguments, **keywords)

    for module in (_gradients, _hot_columns, _torch_backend):
        monkeypatch.setattr(module, "multiply_into", counted_library)
    monkeypatch.setattr(TritonBackend, "_multiply", counted_kernel)
    return sizes


@pytest.mark.parametrize(("function", "full"), list(zip(FUNCTIONS, (4, 3, 4, 3), strict=True)))
@pytest.mark.parametrize("frozen", [(), ("weight",), ("hidden",), None], ids=str)
def test_makes_no_product_that_it_does_not_need(backend, function, full, frozen, multiplications):
    case, keywords = make_case(300), {"backend": backend, "workspace_bytes": 500_000}
    case.bounds = list(range(0, 301, 50))
    if frozen is None:
        with torch.no_grad():
            case.forward(fest_kernels, function, *case.leaves(), **keywords)
    else:
        case.frozen = frozen
        case.run(fest_kernels, function, **keywords)
    assert sum(multiplications) / (300 * case.weight.numel()) == (1 if frozen is None else full - len(frozen))


@pytest.mark.parametrize("summed", [False, True], ids=["", "weight_grad"])
def test_a_long_sequence_recomputes_only_what_was_not_kept(backend, summed, multiplications, small_chunks):
    case = make_case(3 + 10 + 25 + 11)
    case.bounds = [0, 3, 13, 38, 49]
    weight_grad = torch.zeros_like(case.weight) if summed else None
    case.forward(fest_kernels, "sequence_loss", *case.leaves(), backend=backend, weight_grad=weight_grad)[
        0
    ].loss.backward()
    assert sum(multiplications) / case.weight.numel() == 3 * 49 + (25 - 10) + (11 - 10)


def test_a_sequence_that_the_workspace_can_hold_takes_three_products(backend, multiplications):
    case = make_case(8192, 16, 32)
    case.bounds = [0, 8192]
    case.run(fest_kernels, "sequence_loss", backend=backend)
    assert multiplications == [8192 * case.weight.numel()] * 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_on_a_gpu_the_torch_backend_makes_whole_chunk_products(dtype, monkeypatch):
    operands = []
    monkeypatch.setattr(torch, "addmm", lambda addend, left, right, **_: operands.append((left, right)))
    with torch.device("meta"):
        hidden, weight = torch.empty(1024, 1536, dtype=dtype), torch.empty(151_936, 1536, dtype=dtype)
        inputs = (
            Head(weight, None, None, 1.0),
            hidden,
            torch.empty(1024, dtype=torch.int64),
            None,
            torch.empty(1024),
        )
    with OperatorCount() as count:
        grpo_chunks(_torch_backend.TorchBackend, *inputs, (0.2, 0.3, 1, 0), [True] * 3, None, None)
    chunks = 4
    assert [left.numel() * right.shape[1] for left, right in operands] == [256 * weight.numel()] * 3 * chunks
    assert {x.dtype for pair in operands for x in pair} == {dtype}
    assert count.launches < 100 * chunks


class OperatorCount(TorchDispatchMode):
    launches = 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.launches += not operator.is_view
        return operator(*arguments, **keywords or {})


def workspace(function, tokens, width, vocab, dtype, gradient, **keywords):
    """Peak memory beyond the inputs, the gradients and the fp32 sum of the weight's gradient."""
    case = make_case(1, width, vocab, dtype)
    case.hidden, case.targets = case.hidden.repeat(tokens, 1), case.targets.repeat(tokens)
    case.old, case.advantages = torch.zeros(2, tokens, device=DEVICE)
    case.upstream, case.cu_seqlens = case.upstream[:, :1], torch.tensor([0, tokens], device=DEVICE)
    case.bounds = [0, tokens]
    if not gradient:
        leaves = case.leaves()
        with torch.no_grad():
            return peak_bytes(
                lambda: case.forward(fest_kernels, function, *leaves, **keywords), case.hidden.device
            )
    peak = peak_bytes(lambda: case.run(fest_kernels, function, **keywords), case.hidden.device)
    return peak - case.hidden.nbytes - 4 * case.weight.numel()


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("gradient", [False, True], ids=["scores", "gradient"])
def test_the_workspace_keeps_to_the_callers_limit_at_any_length(backend, function, gradient):
    for tokens in (160, 1280):  # the longer one's logits take 5 MiB
        held = workspace(
            function, tokens, 64, 1024, torch.float32, gradient, backend=backend, workspace_bytes=MIB
        )
        assert gradient * MIB / 4 < held <= MIB + 64 * tokens


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("gradient", "limit"), [(False, 64), (True, 384)])
def test_the_torch_backends_default_limits(dtype, gradient, limit):
    held = workspace("grpo_loss", 1400, 4, 151_936, dtype, gradient, backend="torch")
    assert limit / 2 < held / MIB <= limit


@pytest.mark.parametrize(("width", "vocab"), [(1536, 151_936), (3584, 152_064)])
@pytest.mark.parametrize("tokens", [8192, 32_768, 8 * 32_768])
@pytest.mark.parametrize("kind", Pass)
def test_hoppers_plan_for_the_papers_shape_fits(width, vocab, tokens, kind, monkeypatch):
    monkeypatch.setattr(tiles, "gpu_of", lambda device: tiles.Gpu(90, 132))
    monkeypatch.setattr(tiles, "tile_for", lambda head, kind, tokens: tiles.gpu_tile(90, head, kind))
    weight = torch.empty(vocab, width, dtype=torch.bfloat16, device="meta")
    worker = TritonBackend(Head(weight, None, None, 1.0), tokens, kind, None)
    held = worker._gradient.nbytes + sum(x.nbytes for x in worker._tile_summaries) + 32 * tokens
    assert held <= 64 * MIB if kind is Pass.SCORE else held + 4 * worker.rows * width <= 1280 * MIB
    assert worker.rows >= 2048  # below that, traffic to the weight's gradient sets the pace


@pytest.mark.parametrize(("limit", "kept"), [(None, 4224), (2560 * MIB, 8192)])
def test_how_much_of_the_longest_response_hopper_keeps(limit, kept, monkeypatch):
    monkeypatch.setattr(tiles, "gpu_of", lambda device: tiles.Gpu(90, 132))
    monkeypatch.setattr(tiles, "tile_for", lambda head, kind, tokens: tiles.gpu_tile(90, head, kind))
    weight = torch.empty(151_936, 1536, dtype=torch.bfloat16, device="meta")
    assert TritonBackend(Head(weight, None, None, 1.0), 32_768, Pass.KEEP, limit, 8192).rows == kept


@pytest.mark.gpu
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(("gradient", "limit"), [(False, 64), (True, 1280)])
@pytest.mark.parametrize("tokens", [16_384, 8 * 16_384])
def test_the_workspace_at_the_papers_shape(function, gradient, limit, tokens):
    assert workspace(function, tokens, 1536, 151_936, torch.bfloat16, gradient) <= limit * MIB
