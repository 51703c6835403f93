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
SMALL_GRADIENT = 2**21  # bytes: adding one takes a GPU less time than launching that does
_MOST_HELD = 32  # with their fp32 copies, they fit in the room that the loss kernels have just left
_Held = list[tuple[Tensor, Tensor]]  # a parameter's `main_grad`, and what is yet to be added to it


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
        self._held: _Held = []
        # FSDP2 makes a gradient on a stream of its own, so that one is added there and then.
        hook = partial(_move_gradient, None if self._is_sharded else self._held)
        for parameter in self._parameters.values():
            parameter.register_post_accumulate_grad_hook(hook)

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
        self._held.clear()  # of a pass that failed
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
            # State on the host visits the device a parameter at a time.
            at_once = adam is self._moments and not self._offloads
            batches = [adam] if at_once else [{name: moments} for name, moments in adam.items()]
            run_overlapped((partial(self._apply, batch, rate) for batch in batches), self._device)
        self.drop_gradient()
        return norm, skipped

    def _apply(self, adam: dict[str, _Moments], rate: float) -> None:
        homes = [x for name, moments in adam.items() for x in (self._masters[name], *moments)]
        state = [x.to(self._device, non_blocking=True, copy=self._offloads) for x in homes]
        weights, averages, squares, counts = (state[kind::4] for kind in range(4))
        parameters, (beta1, beta2) = [self._parameters[name] for name in adam], self._settings.adam_betas
        adamw(
            weights, [x.main_grad for x in parameters], averages, squares, [], counts, fused=True,
            lr=rate, weight_decay=self._settings.weight_decay, beta1=beta1, beta2=beta2,
            eps=self._settings.adam_eps, amsgrad=False, maximize=False,
        )  # fmt: skip
        for kept, updated in zip(homes, state, strict=True):
            kept.copy_(updated, non_blocking=True)  # which does nothing if they are one
        torch._foreach_copy_([local(x.data) for x in parameters], weights)


def _move_gradient(held: _Held | None, parameter: Any) -> None:
    """Micro-batches accumulate in fp32. A large gradient is freed at once, and small ones go together."""
    if parameter.grad is None:  # the kernels add the head's themselves
        return
    gradient, parameter.grad = local(parameter.grad), None
    if held is None or gradient.untyped_storage().nbytes() > SMALL_GRADIENT:
        parameter.main_grad.add_(gradient)
        return
    if not held:  # for the end of this pass
        torch.autograd.Variable._execution_engine.queue_callback(partial(_add_held, held))
    held.append((parameter.main_grad, gradient))
    if len(held) == _MOST_HELD:
        _add_held(held)


def _add_held(held: _Held) -> None:
    if held:
        totals, gradients = zip(*held, strict=True)
        widened = [torch.empty_like(x) for x in totals]  # with two types, CUDA would add them one by one
        torch._foreach_copy_(widened, gradients)
        torch._foreach_add_(totals, widened)
        held.clear()
