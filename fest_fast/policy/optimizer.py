"""fp32 master weights, their gradient and AdamW, behind a model that may compute in bf16."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..recipe import OptimSettings

_NORM_PIECE = 2**20  # one fp32 sum over hundreds of millions of squares would lose digits


class Optimizer:
    def __init__(self, model: Any, settings: OptimSettings, device: torch.device, dtype: torch.dtype) -> None:
        """Takes an fp32 model, and leaves it on `device` with its parameters in `dtype`."""
        self._settings = settings
        self._parameters = dict(model.to(device).named_parameters())
        self._masters = {name: parameter.data for name, parameter in self._parameters.items()}
        sizes = [master.numel() for master in self._masters.values()]
        self.gradient = torch.zeros(sum(sizes), device=device)
        self._adamw = torch.optim.AdamW(
            self._masters.values(), weight_decay=settings.weight_decay, fused=True
        )
        for (name, master), piece in zip(self._masters.items(), self.gradient.split(sizes), strict=True):
            master.grad = piece.view_as(master)
            # Made now and not at the first update, so that a lack of memory shows at once.
            self._adamw.state[master] = {
                "step": master.new_zeros(()),
                "exp_avg": torch.zeros_like(master),
                "exp_avg_sq": torch.zeros_like(master),
            }
            # Parameters alone are cast: the rotary frequencies, a buffer, must stay in fp32.
            self._parameters[name].data = master.to(dtype)
            self._parameters[name].register_post_accumulate_grad_hook(partial(_move_gradient, master.grad))

    def learning_rate(self, step: int) -> float:
        first, last = self._settings.lr, self._settings.final_lr
        if last == "constant":
            return first
        progress = min((step - 1) / self._settings.decay_steps, 1)
        return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2

    def gradient_norm(self) -> float:
        return float(torch.nn.utils.get_total_norm(self.gradient.split(_NORM_PIECE)))

    def update(self, step: int) -> tuple[float, bool]:
        """Applies and clears the gradient. Returns its norm before clipping, and whether it was skipped."""
        norm = self.gradient_norm()
        skipped = not math.isfinite(norm) or norm > self._settings.skip_grad_norm
        if not skipped:
            if (shrink := self._settings.max_grad_norm / (norm + 1e-6)) < 1:
                self.gradient.mul_(shrink)
            self._adamw.param_groups[0]["lr"] = self.learning_rate(step)
            self._adamw.step()
            self.publish()
        self.gradient.zero_()
        return norm, skipped

    def publish(self) -> None:
        """Copies the masters into the model. In fp32 they are one memory, and this does nothing."""
        for name, master in self._masters.items():
            self._parameters[name].data.copy_(master)

    def state(self) -> dict[str, Tensor]:
        """The live tensors, to be saved, or overwritten and then published."""
        return {
            f"{kind}/{name}": tensor
            for name, master in self._masters.items()
            for kind, tensor in {"weight": master, **self._adamw.state[master]}.items()
        }

    @contextmanager
    def masters_in_model(self) -> Iterator[None]:
        computing = {name: parameter.data for name, parameter in self._parameters.items()}
        try:
            for name, parameter in self._parameters.items():
                parameter.data = self._masters[name]
            yield
        finally:
            for name, parameter in self._parameters.items():
                parameter.data = computing[name]


def _move_gradient(total: Tensor, parameter: Tensor) -> None:
    """Micro-batches add up in fp32, and the model's own gradient is freed as soon as it is made."""
    assert parameter.grad is not None
    total.add_(parameter.grad)
    parameter.grad = None
