"""Saves and loads a method's `state`: tensors and JSON values."""

import json
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..records import Saved, State
from .base import Method


@dataclass
class MethodState:
    method: Method

    def state_dict(self) -> State:
        tensors, kinds, values = {}, {}, {}
        for key, value in self.method.state.items():
            if isinstance(value, Tensor):
                tensors[f"method/{key}"] = value.detach().contiguous()
                kinds[key] = [list(value.shape), str(value.dtype).removeprefix("torch."), value.is_cpu]
            elif _survives_json({key: value}):
                values[key] = value
            else:
                raise InputError(f"the method's state[{key!r}] must be a tensor, or survive JSON unchanged")
        return State(tensors, values={"method_tensors": kinds, "method_values": values})

    def load_state_dict(self, saved: Saved) -> None:
        """Into the tensors that it has where they fit, since those may be a model's."""
        state, live = self.method.state, dict[str, Any]()
        for key, (shape, dtype, on_host) in saved.values["method_tensors"].items():
            kept, kind = state.get(key), getattr(torch, dtype)
            fits = isinstance(kept, Tensor) and (list(kept.shape), kept.dtype) == (shape, kind)
            live[key] = (
                kept if fits else torch.empty(shape, dtype=kind, device="cpu" if on_host else saved.device)
            )
        saved.read_into({f"method/{key}": x for key, x in live.items()})
        state.clear()
        state |= saved.values["method_values"] | live


def _survives_json(value: Any) -> bool:
    try:
        return json.loads(json.dumps(value)) == value
    except (TypeError, ValueError):
        return False
