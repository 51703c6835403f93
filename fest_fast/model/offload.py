"""Host memory that a GPU can copy to and from while it, and the host, do other work."""

import mmap
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from ..errors import RunError


def on_host(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor in host memory, which is pinned if `device` is a GPU."""
    if device.type != "cuda":
        return tensor
    if not tensor.nbytes:  # a rank's slice may be empty
        return tensor.cpu()
    pages = _PinnedPages(-1, tensor.nbytes, flags=mmap.MAP_PRIVATE)
    pinned = torch.frombuffer(pages, dtype=tensor.dtype).reshape(tensor.shape)
    runtime = torch.cuda.cudart()
    if int(status := runtime.cudaHostRegister(pinned.data_ptr(), tensor.nbytes, 0)):
        raise RunError(
            f"the host could not pin memory ({status}): free some, or turn off checkpoint.background, "
            "optim.offload_optimizer and optim.offload_reference"
        )
    pages.on_its_gpu = torch.accelerator.device_index(device.index)
    pages.unpin = partial(runtime.cudaHostUnregister, pinned.data_ptr())
    return pinned.copy_(tensor)


class Offloaded:
    """Frozen parameters that live on the host, and visit the device. So nothing is ever copied back."""

    def __init__(self, parameters: Iterable[Tensor], device: torch.device) -> None:
        self._device, self._on_host = device, {x: on_host(x.data, device) for x in parameters}

    def to_host(self) -> None:
        for parameter, kept in self._on_host.items():
            parameter.data = kept

    def to_device(self) -> None:
        for parameter, kept in self._on_host.items():
            parameter.data = kept.to(self._device, non_blocking=True)


class _PinnedPages(mmap.mmap):
    """torch's own pinned allocator rounds up to a power of two: 90% more for a 7B model."""

    unpin: Callable[[], object] | None = None
    on_its_gpu: Any  # another thread may free it, and would start a CUDA context on the first GPU

    def __del__(self) -> None:
        if self.unpin:
            with self.on_its_gpu:
                self.unpin()


def run_overlapped(jobs: Iterable[Callable[[], None]], device: torch.device) -> None:
    """Runs independent jobs on two streams in turn, so that one copies in while the other copies out.

    A job's tensors belong to its stream, so the device holds those of two jobs at most.
    """
    if device.type != "cuda":
        for job in jobs:
            job()
        return
    streams = _two_streams(device)
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream(device))
    try:
        for job, stream in zip(jobs, cycle(streams)):
            with torch.cuda.stream(stream):
                job()
    finally:
        for stream in streams:
            stream.synchronize()  # the host may read what was copied out


@cache  # each new stream would get cached memory of its own
def _two_streams(device: torch.device) -> tuple[torch.cuda.Stream, torch.cuda.Stream]:
    return torch.cuda.Stream(device), torch.cuda.Stream(device)
