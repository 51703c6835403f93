"""The policy's weights for what needs them whole: an engine, and the saved model."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Generator, Tensor

from . import lora
from .offload import Offloaded
from .saving import as_in_checkpoint, save_model
from .sharding import whole


def empty_copy(model: Any) -> Any:
    """Its modules and buffers, with parameters that hold nothing yet."""
    empty = {id(x): torch.nn.Parameter(x.new_empty(0), requires_grad=False) for x in model.parameters()}
    return copy.deepcopy(model, empty)


class Weights:
    """Where they are sharded, every rank must make each call."""

    def __init__(
        self,
        model: Any,
        dtype: torch.dtype,
        device: torch.device,
        *,
        masters: dict[str, Tensor] | None = None,
        plain: Any = None,
        unsharded: Any = None,
        offloads_frozen: bool = False,
    ) -> None:
        """`plain` is an empty copy from before any adapters, and `unsharded` one from before the sharding."""
        self._model, self._dtype, self._device = model, dtype, device
        self._masters, self._plain = masters or {}, plain
        self.is_sharded, self.whole_model = unsharded is not None, unsharded or model
        frozen = [x for x in model.parameters() if offloads_frozen and not x.requires_grad]
        self._frozen = Offloaded(frozen, device)

    def for_engine(self) -> Iterator[tuple[str, Tensor]]:
        """A layer at a time, with any adapter merged in. The same weights always give the same bits."""
        return as_in_checkpoint(self._model, self._merged())

    def _merged(self) -> Iterator[tuple[str, Tensor]]:
        generator, buffers = Generator(self._device).manual_seed(0), dict(self.whole_model.named_buffers())
        # Those that the model's files hold, such as a router's bias. First, so that no layer waits for one.
        yield from (
            (name, buffers[name].to(self._device))
            for name in self.whole_model.state_dict()
            if name in buffers
        )
        for name, weight, is_merged in lora.merged(self._model, self._to_compute):
            rounds = is_merged and self._dtype == torch.bfloat16
            yield name, lora.rounded_at_random(weight, generator) if rounds else weight

    @contextmanager
    def gathered(self, wanted: Callable[[Tensor], bool] = lambda parameter: True) -> Iterator[Any]:
        """`whole_model`, able to run."""
        parameters = dict(self.whole_model.named_parameters()) if self.is_sharded else {}
        try:
            for name, parameter in parameters.items():
                parameter.data = self._to_compute(name) if wanted(parameter) else self._nothing()
            yield self.whole_model.to(self._device) if parameters else self.whole_model
        finally:
            for parameter in parameters.values():
                parameter.data = self._nothing()

    def make_room(self) -> None:
        """For an engine that has its own copy."""
        self._frozen.to_host()

    def take_room_back(self) -> None:
        self._frozen.to_device()

    def save(
        self,
        folder: Path | None,
        tokenizer: Any,
        stop_ids: list[int],
        dtype: torch.dtype = torch.float32,
        rounds_at_random: bool = False,
    ) -> None:
        """Only fp32 keeps all that training changed. A rank that writes nothing has no `folder`."""
        generator = Generator().manual_seed(0)
        has_adapters = bool(lora.adapted_layers(self._model))
        adapters = {name: whole(x).cpu() for name, x in self._masters.items() if has_adapters}
        tensors = lora.merged(self._model, self._exact)
        try:
            if folder is None:
                return
            folder.mkdir()
            with TemporaryDirectory(dir=folder) as scratch:
                for number, (name, weight, _) in enumerate(tensors):
                    if rounds_at_random and (weight.dtype, dtype) == (torch.float32, torch.bfloat16):
                        weight = lora.rounded_at_random(weight.clone(), generator)
                    weight = weight.to(dtype)
                    if has_adapters or self.is_sharded:  # kept in a mapped file, and not in memory
                        save_file({name: weight.contiguous()}, file := f"{scratch}/{number}")
                        weight = load_file(file)[name]
                    self._plain.get_parameter(name).data = weight
                save_model(self._plain, folder, tokenizer, stop_ids)
            if has_adapters:
                lora.save_adapter(self._model, adapters, folder / "adapter")
        finally:
            for parameter in self._plain.parameters():
                parameter.data = torch.empty(0)
            deque(tensors if self.is_sharded else (), maxlen=0)  # the other ranks are waiting to send them

    def _to_compute(self, name: str) -> Tensor:
        return whole(self._model.get_parameter(name).detach().to(self._dtype)).to(self._device)

    def _exact(self, name: str) -> Tensor:
        return whole(self._masters.get(name, self._model.get_parameter(name).detach())).cpu()

    def _nothing(self) -> Tensor:
        return torch.empty(0, dtype=self._dtype, device=self._device)
