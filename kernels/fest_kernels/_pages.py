"""Large buffers that are written at once. On a CPU, faulting in their 4 KiB pages costs a tenth of a call."""

import ctypes
import mmap

import torch
from torch import Tensor

_HUGE_PAGE = 2**21
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)  # Linux has it


def large_empty(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    """In fp32, on `like`'s device."""
    buffer = like.new_empty(shape, dtype=torch.float32)
    if _ADVICE and type(buffer) is Tensor and buffer.is_cpu and buffer.nbytes > 2 * _HUGE_PAGE:
        skipped = -buffer.data_ptr() % _HUGE_PAGE
        start, size = buffer.data_ptr() + skipped, (buffer.nbytes - skipped) // _HUGE_PAGE * _HUGE_PAGE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), _ADVICE)
    return buffer
