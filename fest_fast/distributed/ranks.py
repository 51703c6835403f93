"""The processes of a run under torchrun, or the only one. Each works on whole groups."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import InputError, RunError, first_line

T = TypeVar("T")
_PATIENCE = timedelta(hours=2)  # for a rank that is alive but slow; a dead one is noticed at once
_PATIENCE_IN_A_SUM = timedelta(minutes=10)  # the ranks have just met, so a long wait is a dead one
_WARM_UP_VALUES = 2**24  # enough for NCCL to pick the algorithm that a gradient will get


_jobs = count()


@cache
def _store() -> dist.Store:
    return next(dist.rendezvous("env://", timeout=_PATIENCE_IN_A_SUM))[0]


class Ranks:
    _joined: "Ranks | None" = None

    def __init__(self) -> None:
        self.rank, self.count = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.first = self.rank == 0
        self.device = torch.device("cpu")
        self.leaving_together = False
        self._leaving_for: Exception | None = None  # the others know of it, or cannot be told
        self.messages: Any = None  # the process group for all but gradients
        self.saving: Any = None  # and for a checkpoint's thread, which may not share one
        if torch.cuda.is_available():
            local, present = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
            if local >= present:
                raise InputError(f"this node has {present} GPUs, too few for local rank {local}")
            self.device = torch.device("cuda", local)
            torch.cuda.set_device(self.device)
            # cuDNN's attention builds a plan for each new length, and nearly every one of ours is new.
            torch.backends.cuda.enable_cudnn_sdp(False)

    @classmethod
    @contextmanager
    def joined(cls) -> Iterator["Ranks"]:
        """A process group that was there before is used, and left. Any other is destroyed at the end."""
        if cls._joined:
            yield cls._joined
            return
        ranks, had_group = cls(), dist.is_initialized()
        try:
            cls._joined = ranks
            if ranks.count > 1:
                ranks._connect(had_group)
            yield ranks
        finally:
            cls._joined = None
            if ranks.leaving_together:
                ranks.meet()  # or torchrun kills the first rank before it has said why
            if had_group:
                for group in filter(None, (ranks.messages, ranks.saving)):
                    dist.destroy_process_group(group)
            elif dist.is_initialized():  # vLLM starts one even for one rank
                dist.destroy_process_group()
            if ranks.device.type == "cuda":  # for the next job in this process
                gc.collect()
                torch.cuda.empty_cache()

    def _connect(self, has_group: bool) -> None:
        on_gpu = self.device.type == "cuda"
        if not has_group:
            # Under a prefix of its own, or a second job in this process would read the first's addresses.
            store = dist.PrefixStore(f"fest-fast-{next(_jobs)}", _store())
            place: dict[str, Any] = {"store": store, "rank": self.rank, "world_size": self.count}
            dist.init_process_group("nccl" if on_gpu else "gloo", timeout=_PATIENCE_IN_A_SUM, **place)
        # Gloo sees a peer's death as its socket closes, where NCCL would wait.
        self.messages, self.saving = (dist.new_group(backend="gloo", timeout=_PATIENCE) for _ in range(2))
        # NCCL connects at its first use, and needs memory then that torch's cache may later hold.
        self.all_reduce(torch.zeros(_WARM_UP_VALUES if on_gpu else 1, device=self.device))

    def gather(self, value: T, failure: Exception | None = None) -> list[T]:
        """Every rank's value, on every rank. If any comes with a `failure` instead, all raise the first."""
        sent: list[Any] = [(value, failure)] * self.count
        if self.count > 1:
            with self.naming_a_lost_rank():
                dist.all_gather_object(sent, (value, failure), group=self.messages)
        if failure := next(filter(None, (failure for _, failure in sent)), None):
            self.leave_together(failure)
        return [value for value, _ in sent]

    def meet(self) -> None:
        self.gather(None)

    def on_first(self, work: Callable[[], T]) -> T:
        """The first rank does it, and all get its result."""
        results: list[Any] = self.gather(work() if self.first else None)
        return results[0]

    def all_reduce(self, tensor: Tensor) -> None:
        if self.count > 1:
            with self.naming_a_lost_rank():
                dist.all_reduce(tensor)

    def gather_array(self, values: np.ndarray) -> list[np.ndarray]:
        """Every rank's flat array, each of its own length, sent as a tensor."""
        if self.count == 1:
            return [values]
        sizes, arrays = torch.zeros(self.count, dtype=torch.int64), []
        sizes[self.rank] = len(values)
        with self.naming_a_lost_rank():
            dist.all_reduce(sizes, group=self.messages)
            for rank, size in enumerate(sizes.tolist()):
                arrays.append(values if rank == self.rank else np.empty(size, values.dtype))
                if size:
                    dist.broadcast(torch.from_numpy(arrays[-1]), rank, group=self.messages)
        return arrays

    def balance(self, costs: Sequence[float], loads: list[float] | None = None) -> list[list[int]]:
        """Each rank's places, when each in turn, dearest first, goes to the rank with least to do.

        `loads` is what the ranks have already, and is added to.
        """
        loads, shares = loads or [0.0] * self.count, [list[int]() for _ in range(self.count)]
        for place in sorted(range(len(costs)), key=lambda place: -costs[place]):
            rank = loads.index(min(loads))
            loads[rank] += costs[place]
            shares[rank].append(place)
        return [sorted(share) for share in shares]

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """For a phase. A rank that raises one of our errors in it tells the others at their next `gather`.

        So within it, the ranks `meet` between what may fail on one of them and any other collective.
        """
        try:
            yield
        except (InputError, RunError) as error:
            if error is not self._leaving_for:
                self.gather(None, error)
            raise
        self.meet()

    def leave_together(self, reason: Exception) -> NoReturn:
        """Every rank calls this, with the same reason."""
        self.leaving_together, self._leaving_for = True, reason
        raise reason

    def leave_alone(self, reason: Exception) -> NoReturn:
        """The others cannot be told: they are gone, or are waiting in a collective of tensors."""
        self._leaving_for = reason
        raise reason from None

    @contextmanager
    def naming_a_lost_rank(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self.leave_alone(
                RunError(f"rank {self.rank} lost contact with another rank: {first_line(error)}")
            )
