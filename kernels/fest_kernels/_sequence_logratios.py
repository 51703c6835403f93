"""`token_logprobs`, summed over each sequence in a fixed order."""

from typing import Any

import torch
from torch import Tensor

from ._call import backend_named, checked_operands, checked_settings, constant
from ._checks import check_boundaries, check_cu_seqlens
from ._records import IGNORE_INDEX
from ._token_logprobs import token_logprobs


def sequence_logratios(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    ref_logprobs: Tensor,
    cu_seqlens: Tensor,
    return_entropy: bool = False,
    *,
    bias: Tensor | None = None,
    softcap: float | None = None,
    temperature: float = 1.0,
    backend: str = "auto",
    workspace_bytes: int | None = None,
    grad_vocab: float = 1.0,
    left_out: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """The sum of log p - `ref_logprobs` over each of S sequences; `cu_seqlens` is [S + 1], from 0 to T.

    With `return_entropy`, also each sequence's summed entropy. Both carry gradient.
    `left_out` is as in `token_logprobs`.
    """
    hidden, weight = checked_operands(hidden, weight, bias, targets)
    *_, backend = checked_settings(hidden, softcap, temperature, grad_vocab, workspace_bytes, backend)
    ref_logprobs = constant("ref_logprobs", ref_logprobs, hidden).where(targets != IGNORE_INDEX, 0)
    check_cu_seqlens(cu_seqlens, hidden)
    logprobs, entropy = token_logprobs(
        hidden, weight, targets, bias=bias, softcap=softcap, temperature=temperature, backend=backend,
        workspace_bytes=workspace_bytes, grad_vocab=grad_vocab, left_out=left_out,
    )  # fmt: skip
    # Subtracting before summing keeps the digits that two sums near -10,000 would lose.
    ratios = _SequenceSums.apply(logprobs - ref_logprobs, cu_seqlens, backend)
    return (ratios, _SequenceSums.apply(entropy, cu_seqlens, backend)) if return_entropy else ratios


class _SequenceSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, cu_seqlens: Tensor, backend: str) -> Tensor:
        ctx.save_for_backward(cu_seqlens)
        ctx.tokens = values.shape[0]
        return _sums(values, cu_seqlens, backend)

    @staticmethod
    def backward(ctx: Any, of_sums: Tensor) -> tuple[Tensor, None, None]:
        (cu_seqlens,) = ctx.saved_tensors
        # Giving the size keeps the host from waiting for the device.
        return of_sums.repeat_interleave(cu_seqlens.diff(), output_size=ctx.tokens), None, None


@torch.library.custom_op("fest_kernels::sequence_sums", mutates_args=())
def _sums(values: Tensor, cu_seqlens: Tensor, backend: str) -> Tensor:
    check_boundaries(cu_seqlens, len(values))
    with torch.cuda.device_of(values):
        return backend_named(backend, values).sequence_sums(
            values.contiguous(), cu_seqlens.long().contiguous()
        )


@_sums.register_fake
def _shape(values: Tensor, cu_seqlens: Tensor, backend: str) -> Tensor:
    return values.new_empty(cu_seqlens.shape[0] - 1)
