"""The model before training, frozen."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Reference:
    def __init__(self, model: Any, on_host: bool) -> None:
        self.model, self._device = copy.deepcopy(model).requires_grad_(False), model.device
        self._homes = [p.data.cpu() if on_host else p.data for p in self.model.parameters()]
        self._place(self._homes)

    @contextmanager
    def on_device(self) -> Iterator[Any]:
        """It never changes, so a copy from the host is dropped afterwards and not copied back."""
        try:
            self._place([home.to(self._device) for home in self._homes])
            yield self.model
        finally:
            self._place(self._homes)

    def _place(self, tensors: list[torch.Tensor]) -> None:
        for parameter, tensor in zip(self.model.parameters(), tensors, strict=True):
            parameter.data = tensor
