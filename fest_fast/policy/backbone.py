"""Runs the model, up to its head, on a micro-batch."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .attention import ATTENTION
from .packing import MicroBatch


def hidden_states(model: Any, batch: MicroBatch, attention: str, recompute_above: int) -> Tensor:
    """[T, H]: only the positions that predict a response token.

    Activations take the room of `recompute_above` tokens at most. A longer batch keeps them for as many
    layers as fit in that room, and recomputes the rest.
    """
    layers = model.model.layers
    kept = min(len(layers) * recompute_above // len(batch.input_ids), len(layers))
    recomputed = layers[: len(layers) - kept] if torch.is_grad_enabled() else []
    try:
        for layer in recomputed:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False, preserve_rng_state=False)
        output = model.model(
            input_ids=batch.input_ids[None],
            position_ids=batch.positions[None],
            use_cache=False,
            attend=partial(ATTENTION[attention], batch),
        )
    finally:
        for layer in recomputed:
            del layer.forward
    return output.last_hidden_state[0].index_select(0, batch.scored)
