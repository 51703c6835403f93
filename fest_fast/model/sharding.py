"""FSDP2: each rank keeps a slice of every parameter, and all must make the same passes in the same order."""

import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.fsdp import (
    CPUOffloadPolicy,
    FSDPModule,
    MixedPrecisionPolicy,
    OffloadPolicy,
    fully_shard,
)
from torch.distributed.tensor import DTensor

from ..distributed.ranks import Ranks
from ..errors import InputError
from .parts import decoder_layers

T = TypeVar("T")
CAN_SHARD = hasattr(FSDPModule, "reset_iter_state")  # from torch 2.13


def local(tensor: Tensor) -> Tensor:
    """This rank's slice, in the same memory."""
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """If it is sharded, every rank must call this."""
    if isinstance(tensor, DTensor):
        moved: Any = tensor.to(tensor.device_mesh.device_type)
        return moved.full_tensor()
    return tensor


def sharded_like(parameter: Tensor, values: Tensor) -> Tensor:
    """The inverse of `local`, wherever the values are."""
    return DTensor(values, parameter._spec, requires_grad=False) if isinstance(parameter, DTensor) else values


def shard(fused: Any, ranks: Ranks, dtype: torch.dtype, on_host: bool = False) -> None:
    """A layer at a time, so that the whole model is never copied. Trained slices are the fp32 masters."""
    if not CAN_SHARD:
        raise InputError(f"optim.shard needs torch 2.13 or later, not {torch.__version__}")
    mesh = dist.init_device_mesh(ranks.device.type, (ranks.count,))
    precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    offload = CPUOffloadPolicy(pin_memory=ranks.device.type == "cuda") if on_host else OffloadPolicy()
    modules: list[Any] = [*decoder_layers(fused.causal_lm), fused]
    for module in modules:
        for parameter in module.parameters():
            if not isinstance(parameter, DTensor):
                parameter.data = parameter.data.to(
                    ranks.device, torch.float32 if parameter.requires_grad else dtype
                )
        # The root too: left whole after a pass without gradient, it would miss the next update.
        fully_shard(
            module, mesh=mesh, mp_policy=precision, offload_policy=offload, reshard_after_forward=True
        )
        module.set_gradient_divide_factor(1.0)  # each rank's loss is already its share of the whole
        module.set_force_sum_reduction_for_comms(True)


class Pass(IntEnum):
    """What a rank wants next. The lowest that any wants comes first."""

    SHRINK = 0
    REFERENCE = 1
    TEACHER = 2
    SCORE = 3
    GRADIENT = 4
    NONE = 5


class Lockstep:
    """Lets ranks have uneven work: one that does not want the next pass makes it on a token, for nothing."""

    def __init__(self, ranks: Ranks, roots: Collection[Any], idle: Callable[[Pass], object]) -> None:
        self._ranks, self._roots, self._idle, self._count = ranks, roots, idle, _Collectives()
        self._broken: Pass | None = None  # the pass that this rank is in, or failed in
        for module in (x for root in roots for x in root.modules() if isinstance(x, FSDPModule)):
            module.set_custom_all_gather(_Counted(dist.all_gather_single, self._count))  # type: ignore[arg-type]
            module.set_custom_reduce_scatter(_Counted(dist.reduce_scatter_single, self._count))  # type: ignore[arg-type]

    @contextmanager
    def in_turn(self, kind: Pass) -> Iterator[None]:
        """Around one pass of this rank's own."""
        self.wait_for(kind)
        with self._making(kind):
            yield

    def together(self, work: Callable[[], T]) -> T:
        """If any rank runs out of memory in its work, every rank raises that."""
        try:
            result = work()
            self.wait_for(Pass.NONE)
            return result
        except _PeerOutOfMemory:
            raise
        except torch.OutOfMemoryError:
            pass
        self._finish_broken_pass()
        self._ranks.gather(Pass.SHRINK)
        raise torch.OutOfMemoryError

    def wait_for(self, wanted: Pass) -> None:
        """Makes the other ranks' passes until this one's turn comes."""
        while (first := min(self._ranks.gather(wanted))) != wanted:
            if first == Pass.SHRINK:
                raise _PeerOutOfMemory
            with self._making(first):
                self._idle(first)

    @contextmanager
    def _making(self, kind: Pass, skipping: int = 0) -> Iterator[None]:
        self._broken, self._count.made, self._count.skipping = kind, 0, skipping
        yield
        self._broken = None

    def _finish_broken_pass(self) -> None:
        """The other ranks are waiting in its remaining collectives. What it gives them is thrown away."""
        if (kind := self._broken) is not None:
            for root in self._roots:
                root.reset_iter_state()
            gc.collect()
            torch.cuda.empty_cache()
            with self._making(kind, skipping=self._count.made):
                self._idle(kind)


class _PeerOutOfMemory(torch.OutOfMemoryError):
    pass


class _Collectives:
    made = 0  # in this pass
    skipping = 0  # so many were made before it failed


class _Counted:
    """One of FSDP2's two collectives, through its hook for custom ones."""

    def __init__(self, collective: Callable[..., Any], count: _Collectives) -> None:
        self._collective, self._count = collective, count

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(*size, dtype=dtype, device=device)

    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, **options: Any) -> Any:
        self._count.made += 1
        if self._count.made > self._count.skipping:
            return self._collective(output_tensor, input_tensor, **options)
        output_tensor.zero_()
        return None
