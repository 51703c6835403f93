"""How torch's allocator takes a GPU's memory."""

import os

import torch


def use_expandable_segments(on: bool) -> None:
    """With them, micro-batches of ever new sizes leave no gaps. It acts on memory that is taken from now on.

    A user's own settings stand, since each call would reset them.
    """
    if not (os.environ.get("PYTORCH_ALLOC_CONF") or os.environ.get("PYTORCH_CUDA_ALLOC_CONF")):
        torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{on}")
