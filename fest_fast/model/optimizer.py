"""fp32 master weights, their gradient and AdamW, behind a model that may compute in bf16.

During an update each trained parameter has a `main_grad`: its fp32 gradient, which micro-batches add to.
"""

import math
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ..distributed.ranks import Ranks
from ..recipe.schema import Recipe
from ..records import Saved, State
from .offload import on_host, run_overlapped
from .sharding import local, sharded_like

_NORM_PIECE = 2**20  # one fp32 sum over hundreds of millions of squares would lose digits


class _Moments(NamedTuple):
    exp_avg: Tensor
    exp_avg_sq: Tensor
    step: Tensor


class Optimizer:
    def __init__(self, model: Any, recipe: Recipe, ranks: Ranks, extra: bool) -> None:
        """Leaves the model on the device, in `model.dtype`. Of a sharded one it has this rank's slices.

        `extra` adds a second AdamW over the same masters. It is seldom used, so it lives on the host.
        """
        self._settings, self._ranks, self._device = recipe.optim, ranks, ranks.device
        self._offloads, self._is_sharded = recipe.optim.offload_optimizer, recipe.optim.shard
        self._parameters = {name: x for name, x in model.named_parameters() if x.requires_grad}
        self._masters = {name: local(parameter.data) for name, parameter in self._parameters.items()}
        if not self._is_sharded:  # FSDP2's slices are the masters, and it casts them itself
            dtype = getattr(torch, recipe.model.dtype)
            for name, parameter in model.named_parameters():
                if parameter.requires_grad:
                    self._masters[name] = self._placed(parameter.data.float(), self._offloads)
                # Parameters alone are cast: the rotary frequencies, a buffer, must stay in fp32.
                parameter.data = self._masters.get(name, parameter.data).to(self._device, dtype)
            model.to(self._device)
        self.masters = {name: sharded_like(self._parameters[name], x) for name, x in self._masters.items()}
        self._moments = self._new_moments(self._offloads)
        self._extra_moments = self._new_moments(offloaded=True) if extra else {}
        self.gradient = torch.empty(0, device=self._device)  # all of it, in one piece for one all-reduce
        for parameter in self._parameters.values():
            parameter.register_post_accumulate_grad_hook(_move_gradient)

    def learning_rate(self, step: int) -> float:
        first, last, warmup = self._settings.lr, self._settings.final_lr, self._settings.warmup_steps
        if step <= warmup:
            return first * step / warmup
        if isinstance(last, str):  # "constant"
            return first
        progress = min((step - warmup - 1) / self._settings.decay_steps, 1)
        return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2

    def zero_gradient(self) -> None:
        """Begins an update. The gradient exists only during one, which leaves its room to the engine."""
        self.drop_gradient()
        sizes = [master.numel() for master in self._masters.values()]
        self.gradient = torch.zeros(sum(sizes), device=self._device)
        for (name, master), piece in zip(self._masters.items(), self.gradient.split(sizes), strict=True):
            self._parameters[name].main_grad = piece.view_as(master)

    def all_reduce(self, gradient: Tensor) -> None:
        """Sums it over the ranks. FSDP2 has done so in each pass."""
        if not self._is_sharded:
            self._ranks.all_reduce(gradient)

    def norm_of(self, gradient: Tensor) -> float:
        norm = float(torch.nn.utils.get_total_norm(gradient.split(_NORM_PIECE)))
        return math.hypot(*self._ranks.gather(norm)) if self._is_sharded else norm

    def drop_gradient(self) -> None:
        self.gradient = self.gradient.new_empty(0)
        for parameter in self._parameters.values():
            vars(parameter).pop("main_grad", None)

    def update(self, step: int) -> tuple[float, bool]:
        """Applies and drops the gradient. Returns its norm before clipping, and whether it was skipped."""
        return self._update(self._moments, self.learning_rate(step), self._settings.max_grad_norm)

    def extra_update(self, frozen: Collection[str]) -> tuple[float, bool]:
        """The same, by the second AdamW. A frozen parameter is neither in the norm nor decayed."""
        for name in frozen:
            self._parameters[name].main_grad.zero_()
        free = {name: moments for name, moments in self._extra_moments.items() if name not in frozen}
        return self._update(free, self._settings.extra_lr, self._settings.extra_max_grad_norm)

    def state_dict(self) -> State:
        state = {f"weight/{name}": master for name, master in self.masters.items()}
        for prefix, adam in (("", self._moments), ("extra_", self._extra_moments)):
            for name, moments in adam.items():
                for kind, x in moments._asdict().items():
                    state[f"{prefix}{kind}/{name}"] = (
                        x if kind == "step" else sharded_like(self._parameters[name], x)
                    )
        return State(state)

    def load_state_dict(self, saved: Saved) -> None:
        saved.read_into(self.state_dict().tensors)
        for name, master in self._masters.items():
            local(self._parameters[name].data).copy_(master)

    def _placed(self, tensor: Tensor, offloaded: bool) -> Tensor:
        return on_host(tensor, self._device) if offloaded else tensor.to(self._device)

    def _new_moments(self, offloaded: bool) -> dict[str, _Moments]:
        def zeros(shape: tuple[int, ...]) -> Tensor:
            return self._placed(torch.zeros(shape, device="cpu" if offloaded else self._device), offloaded)

        return {
            name: _Moments(zeros(x.shape), zeros(x.shape), zeros(())) for name, x in self._masters.items()
        }

    def _update(self, adam: dict[str, _Moments], rate: float, max_norm: float) -> tuple[float, bool]:
        norm = self.norm_of(self.gradient)
        skipped = not math.isfinite(norm) or norm > self._settings.skip_grad_norm
        if not skipped:
            if (shrink := max_norm / (norm + 1e-6)) < 1:
                self.gradient.mul_(shrink)
            jobs = (partial(self._apply, name, moments, rate) for name, moments in adam.items())
            run_overlapped(jobs, self._device)
        self.drop_gradient()
        return norm, skipped

    def _apply(self, name: str, moments: _Moments, rate: float) -> None:
        """State on the host visits the device a parameter at a time. For any other, no copy is made."""
        home = (self._masters[name], *moments)
        state = [x.to(self._device, non_blocking=True, copy=self._offloads) for x in home]
        weight, average, square, count = state
        beta1, beta2 = self._settings.adam_betas
        adamw(
            [weight], [self._parameters[name].main_grad], [average], [square], [], [count], fused=True,
            lr=rate, weight_decay=self._settings.weight_decay, beta1=beta1, beta2=beta2,
            eps=self._settings.adam_eps, amsgrad=False, maximize=False,
        )  # fmt: skip
        for kept, updated in zip(home, state, strict=True):
            kept.copy_(updated, non_blocking=True)
        local(self._parameters[name].data).copy_(weight)


def _move_gradient(parameter: Any) -> None:
    """Micro-batches accumulate in fp32, and the model's own gradient is freed as soon as it is made."""
    if parameter.grad is not None:  # the kernels add the head's themselves
        parameter.main_grad.add_(local(parameter.grad))
        parameter.grad = None
