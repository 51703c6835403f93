"""Matrix products that land in fp32, whatever the operands' type."""

from itertools import product

import torch
from torch import Tensor

_BLOCK = 512


def product_bytes(dtype: torch.dtype) -> int:
    """The most that `multiply_into` allocates for operands of this type."""
    return 0 if dtype == torch.float32 else 3 * 4 * _BLOCK**2


def multiply_into(out: Tensor, left: Tensor, right: Tensor, *, add: bool = False) -> None:
    """out = left @ right, or out += it. The product is never rounded to 16 bits on its way."""
    if left.dtype == right.dtype == torch.float32:
        torch.addmm(out, left, right, beta=int(add), out=out)
    elif left.dtype == right.dtype and out.device.type != "cpu":
        torch.addmm(out, left, right, out_dtype=torch.float32, beta=int(add), out=out)
    else:
        # No library call takes these types, and widening a whole operand would break the memory bound.
        if not add:
            out.zero_()
        blocks = (
            [slice(i, i + _BLOCK) for i in range(0, size, _BLOCK)] for size in (*left.shape, out.shape[1])
        )
        for rows, inner, columns in product(*blocks):
            out[rows, columns].addmm_(left[rows, inner].float(), right[inner, columns].float())
