"""The schemes as torch operators, which `torch.compile` keeps whole and autocast does not reach into."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from . import _schemes
from ._backend import Backend
from ._checks import check_boundaries, check_targets
from ._records import IMPOSSIBLE_LOGIT, Head, Scores, Upstream
from ._schemes import Gradients, Objective
from ._torch_backend import TorchBackend


@torch.library.custom_op("fest_kernels::score", mutates_args=())
def score(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    softcap: float | None,
    temperature: float,
    backend: str,
    limit: int | None,
) -> list[Tensor]:
    """The fields of `Scores`."""
    check_targets(targets, len(weight))
    with _prepared(hidden, Head(weight, bias, softcap, temperature), targets, backend) as inputs:
        return list(_schemes.score(*inputs, limit))


@torch.library.custom_op("fest_kernels::backward", mutates_args=())
def backward(
    hidden: Tensor,
    weight: Tensor,
    wanted: Sequence[bool],
    bias: Tensor | None,
    targets: Tensor,
    scores: Sequence[Tensor],
    upstream: Sequence[Tensor],
    softcap: float | None,
    temperature: float,
    backend: str,
    limit: int | None,
) -> list[Tensor]:
    """The fields of `Gradients`."""
    with _prepared(hidden, Head(weight, bias, softcap, temperature), targets, backend) as inputs:
        return list(_schemes.backward(*inputs, Scores(*scores), Upstream(*upstream), wanted, limit))


@torch.library.custom_op("fest_kernels::grpo", mutates_args=())
def grpo(
    hidden: Tensor,
    weight: Tensor,
    wanted: Sequence[bool],
    bias: Tensor | None,
    targets: Tensor,
    old_logprobs: Tensor | None,
    advantages: Tensor,
    objective: Sequence[float],
    softcap: float | None,
    temperature: float,
    backend: str,
    limit: int | None,
) -> list[Tensor]:
    """The loss, log-probs and entropy, then the fields of `Gradients`."""
    check_targets(targets, len(weight))
    old_logprobs = None if old_logprobs is None else old_logprobs.contiguous()
    with _prepared(hidden, Head(weight, bias, softcap, temperature), targets, backend) as inputs:
        loss, scores, gradients = _schemes.grpo(
            *inputs, old_logprobs, advantages, Objective(*objective), wanted, limit
        )
    return [loss, scores.logprobs, scores.entropy, *gradients]


@torch.library.custom_op("fest_kernels::sequence_sums", mutates_args=())
def sequence_sums(values: Tensor, cu_seqlens: Tensor, backend: str) -> Tensor:
    check_boundaries(cu_seqlens, len(values))
    with torch.cuda.device_of(values):
        return _backend_named(backend, values).sequence_sums(
            values.contiguous(), cu_seqlens.long().contiguous()
        )


@score.register_fake
def _score_shapes(hidden: Tensor, *_: Any) -> list[Tensor]:
    return list(Scores.empty(hidden))


@backward.register_fake
def _backward_shapes(hidden: Tensor, weight: Tensor, wanted: Sequence[bool], *_: Any) -> list[Tensor]:
    return list(Gradients.empty(hidden, weight, wanted))


@grpo.register_fake
def _grpo_shapes(hidden: Tensor, weight: Tensor, wanted: Sequence[bool], *_: Any) -> list[Tensor]:
    loss = hidden.new_empty((), dtype=torch.float32)
    return [loss, *Scores.empty(hidden)[:2], *Gradients.empty(hidden, weight, wanted)]


@sequence_sums.register_fake
def _sums_shape(values: Tensor, cu_seqlens: Tensor, backend: str) -> Tensor:
    return values.new_empty(cu_seqlens.shape[0] - 1)


def _backend_named(name: str, sample: Tensor) -> type[Backend]:
    if name == "torch":
        return TorchBackend
    # Imported late: Triton fixes whether it interprets as the kernels are defined.
    from ._triton.backend import TritonBackend, check_device

    check_device(sample.device)
    return TritonBackend


@contextmanager
def _prepared(
    hidden: Tensor, head: Head, targets: Tensor, name: str
) -> Iterator[tuple[type[Backend], Head, Tensor, Tensor]]:
    backend = _backend_named(name, hidden)
    with torch.cuda.device_of(hidden), torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
        bias = None if head.bias is None else head.bias.float().clamp(min=IMPOSSIBLE_LOGIT)
        head = head._replace(weight=backend.readable(head.weight), bias=bias)
        yield backend, head, backend.readable(hidden), targets.contiguous()
