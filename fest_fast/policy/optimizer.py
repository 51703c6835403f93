"""fp32 master weights, their gradient and AdamW, behind a model that may compute in bf16."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ..recipe import OptimSettings

_NORM_PIECE = 2**20  # one fp32 sum over hundreds of millions of squares would lose digits


class _State(NamedTuple):
    weight: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor
    step: Tensor


class Optimizer:
    def __init__(self, model: Any, settings: OptimSettings, device: torch.device, dtype: torch.dtype) -> None:
        """Takes an fp32 model, and leaves it on `device` with its parameters in `dtype`."""
        self._settings, self._device = settings, device
        home = torch.device("cpu") if settings.offload_optimizer is True else device
        self._parameters: dict[str, torch.nn.Parameter] = dict(model.named_parameters())
        self._states: dict[str, _State] = {}
        for name, parameter in self._parameters.items():
            master = parameter.data.to(home)
            self._states[name] = _State(
                master, torch.zeros_like(master), torch.zeros_like(master), master.new_zeros(())
            )
            # Parameters alone are cast: the rotary frequencies, a buffer, must stay in fp32.
            parameter.data = master.to(device, dtype)
        model.to(device)
        self.gradient = torch.empty(0, device=device)  # all of it, in one piece for the ranks to add up
        self._gradients: dict[str, Tensor] = {}
        for name, parameter in self._parameters.items():
            parameter.register_post_accumulate_grad_hook(partial(_move_gradient, self._gradients, name))

    def learning_rate(self, step: int) -> float:
        first, last = self._settings.lr, self._settings.final_lr
        if last == "constant":
            return first
        progress = min((step - 1) / self._settings.decay_steps, 1)
        return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2

    def zero_gradient(self) -> None:
        """Begins an update. The gradient exists only during one, which leaves its room to the engine."""
        self.drop_gradient()
        sizes = [parameter.numel() for parameter in self._parameters.values()]
        self.gradient = torch.zeros(sum(sizes), device=self._device)
        for (name, parameter), piece in zip(
            self._parameters.items(), self.gradient.split(sizes), strict=True
        ):
            self._gradients[name] = piece.view_as(parameter)

    def drop_gradient(self) -> None:
        self.gradient = self.gradient.new_empty(0)
        self._gradients.clear()

    def update(self, step: int) -> tuple[float, bool]:
        """Applies and drops the gradient. Returns its norm before clipping, and whether it was skipped."""
        norm = float(torch.nn.utils.get_total_norm(self.gradient.split(_NORM_PIECE)))
        skipped = not math.isfinite(norm) or norm > self._settings.skip_grad_norm
        if not skipped:
            if (shrink := self._settings.max_grad_norm / (norm + 1e-6)) < 1:
                self.gradient.mul_(shrink)
            for name in self._states:
                self._apply(name, self.learning_rate(step))
        self.drop_gradient()
        return norm, skipped

    def publish(self) -> None:
        """Copies the masters into the model."""
        for name, state in self._states.items():
            self._parameters[name].data.copy_(state.weight)

    def state(self) -> dict[str, Tensor]:
        """The live tensors, to be saved, or overwritten and then published."""
        return {
            f"{kind}/{name}": x for name, state in self._states.items() for kind, x in state._asdict().items()
        }

    @contextmanager
    def masters_in_model(self) -> Iterator[None]:
        computing = {name: parameter.data for name, parameter in self._parameters.items()}
        try:
            for name, parameter in self._parameters.items():
                parameter.data = self._states[name].weight
            yield
        finally:
            for name, parameter in self._parameters.items():
                parameter.data = computing[name]

    def _apply(self, name: str, rate: float) -> None:
        """State on the host visits the device a parameter at a time. For any other, no copy is made."""
        home, visiting = self._states[name], self._settings.offload_optimizer is True
        weight, average, square, count = state = [x.to(self._device, copy=visiting) for x in home]
        adamw(
            [weight], [self._gradients[name]], [average], [square], [], [count], fused=True,
            lr=rate, weight_decay=self._settings.weight_decay, beta1=0.9, beta2=0.999, eps=1e-8,
            amsgrad=False, maximize=False,
        )  # fmt: skip
        for kept, updated in zip(home, state, strict=True):
            kept.copy_(updated)
        self._parameters[name].data.copy_(weight)


def _move_gradient(totals: dict[str, Tensor], name: str, parameter: Tensor) -> None:
    """Micro-batches add up in fp32, and the model's own gradient is freed as soon as it is made."""
    assert parameter.grad is not None
    totals[name].add_(parameter.grad)
    parameter.grad = None
