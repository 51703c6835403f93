"""What every function does with its arguments before its first chunk."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ._backend import Backend
from ._checks import check_head, check_per_token, check_positive, check_weight_grad
from ._records import IMPOSSIBLE_LOGIT, Head
from ._torch_backend import TorchBackend

# Softcap, temperature, grad_vocab, the workspace's limit and the backend: plain, as an operator takes them.
Settings = tuple[float | None, float, float, int | None, str]


def checked_operands(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Casts the product's operands as autocast would for `F.linear`."""
    check_head(hidden, weight, bias, targets)
    device = "cuda" if hidden.is_cuda else "cpu"
    if torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
        return hidden.to(dtype), weight.to(dtype)
    if hidden.dtype != weight.dtype:
        raise TypeError(f"hidden is {hidden.dtype} but weight is {weight.dtype}: cast one, or use autocast")
    return hidden, weight


def checked_settings(
    hidden: Tensor,
    softcap: float | None,
    temperature: float,
    grad_vocab: float,
    workspace_bytes: int | None,
    backend: str,
) -> Settings:
    check_positive("temperature", temperature)
    if softcap is not None:
        check_positive("softcap", softcap)
        softcap = float(softcap)
    if not 0 < grad_vocab <= 1:
        raise ValueError(f"grad_vocab is a share of the vocabulary, above 0 and at most 1, not {grad_vocab}")
    limit = None if workspace_bytes is None else int(workspace_bytes)
    return softcap, float(temperature), float(grad_vocab), limit, _resolve(backend, hidden)


def constant(name: str, values: Tensor, hidden: Tensor) -> Tensor:
    check_per_token(name, values, hidden)
    return values.detach().float()


def wanted_gradients(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, weight_grad: Tensor | None
) -> tuple[list[bool], Tensor | None]:
    """Which of the three go to autograd, and where else the weight's is added."""
    if weight_grad is not None:
        check_weight_grad(weight_grad, weight)
    if not torch.is_grad_enabled():
        return [False] * 3, None
    of_weight = weight.requires_grad and weight_grad is None
    return [hidden.requires_grad, of_weight, bias is not None and bias.requires_grad], weight_grad


@contextmanager
def on_backend(name: str, head: Head, hidden: Tensor) -> Iterator[tuple[type[Backend], Head, Tensor]]:
    """With the operands as it reads them, on their device, and out of autocast's reach."""
    backend = backend_named(name, hidden)
    with torch.cuda.device_of(hidden), torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
        bias = None if head.bias is None else head.bias.detach().float().clamp(min=IMPOSSIBLE_LOGIT)
        head = head._replace(weight=backend.readable(head.weight.detach()), bias=bias)
        yield backend, head, backend.readable(hidden.detach())


def backend_named(name: str, sample: Tensor) -> type[Backend]:
    if name == "torch":
        return TorchBackend
    # Imported late: Triton fixes whether it interprets as the kernels are defined.
    from ._triton.backend import TritonBackend, check_device

    check_device(sample.device)
    return TritonBackend


def _resolve(backend: str, hidden: Tensor) -> str:
    if backend not in ("auto", "triton", "torch"):
        raise ValueError(f'backend must be "auto", "triton" or "torch", not {backend!r}')
    if backend == "auto":
        return "triton" if hidden.is_cuda else "torch"
    return backend
