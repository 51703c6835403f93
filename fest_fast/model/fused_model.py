"""The one module that every pass goes through: the backbone on a micro-batch, then the fused head."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..errors import InputError
from ..progress import progress
from ..recipe.schema import ModelSettings
from .attention import ATTENTION, use_attention
from .grad_vocab import GradVocab
from .head import Head
from .liger_layers import use_liger_layers
from .packing import MicroBatch, side_by_side, unpadded
from .parts import decoder_layers, forward_replaced
from .router_loss import router_losses
from .traits import Traits


class FusedModel(torch.nn.Module):
    """A wrapper such as FSDP2 sees the head's loss made inside `forward`, and so reduces all the gradient."""

    def __init__(self, causal_lm: Any, settings: ModelSettings, temperature: float, traits: Traits) -> None:
        super().__init__()
        self.causal_lm, self.traits = causal_lm, traits
        self.grad_vocab = GradVocab(settings.grad_vocab)
        self.attention = ATTENTION[settings.attention]
        self._options = {
            "temperature": temperature / traits.logit_scale,
            "softcap": traits.softcap and traits.softcap / traits.logit_scale,
            "backend": settings.kernels,
        }
        use_attention(causal_lm, traits.attention)
        if settings.layers == "liger":
            use_liger_layers(causal_lm)
        self._layers, self._head_is_checked = decoder_layers(causal_lm), False
        self._compiles = settings.compile

    def forward(
        self,
        batch: MicroBatch,
        of_head: Callable[[Head], Any],
        recompute_above: int,
        router_weights: Tensor | None = None,
    ) -> Any:
        """`router_weights` adds so much of each trace's auxiliary loss."""
        progress.beat()
        inputs: dict[str, Any]
        if self.traits.padded:
            ids, scored = side_by_side(batch)
            inputs = {"input_ids": ids}
        else:
            ids, scored = batch.input_ids[None], batch.scored
            attention = partial(self.attention, batch)
            inputs = {"input_ids": ids, "position_ids": batch.positions[None], "packed_attention": attention}
        if self.traits.router_coef:
            inputs["output_router_logits"] = router_weights is not None
        with self._set_up(ids.numel(), recompute_above):
            hidden, output = self._input_of_head(inputs)
        hidden = hidden.flatten(0, -2).index_select(0, scored)
        head = self.causal_lm.get_output_embeddings()
        segments = (batch.traces, batch.which, batch.token_counts)
        options = {**self._options, "bias": head.bias}
        result = of_head(Head(*segments, hidden, head.weight, batch.targets, options, self.grad_vocab))
        if router_weights is None:
            return result
        rows = unpadded(batch) if self.traits.padded else batch.keys
        losses = router_losses(self.causal_lm, output.router_logits, rows, batch.key_bounds)
        return result + self.traits.router_coef * (router_weights * losses).sum()

    def _input_of_head(self, inputs: dict[str, Any]) -> tuple[Tensor, Any]:
        """And the output of the model's whole forward pass, whose head gives one row of made-up values."""
        head, found = self.causal_lm.get_output_embeddings(), []
        row = torch.linspace(-50, 50, head.out_features, device=head.weight.device)[None, None]

        def keep(hidden: Tensor) -> Tensor:
            found.append(hidden)
            return row.clone()

        with forward_replaced(head, keep):
            output = self.causal_lm(**inputs, use_cache=False, return_dict=True)
        if not self._head_is_checked:  # the traits are a miniature's, and a scale might depend on the width
            logits, row, cap = output.logits, row * self.traits.logit_scale, self.traits.softcap
            row = cap * (row / cap).tanh() if cap else row
            if len(found) != 1 or logits.shape != row.shape or not logits.float().allclose(row, 1e-4, 1e-4):
                raise InputError(
                    "model.path: the model's logits are not its head's output, scaled and capped"
                )
            self._head_is_checked = True
        return found[0], output

    @contextmanager
    def _set_up(self, tokens: int, recompute_above: int) -> Iterator[None]:
        """For this pass only, since the embedded engine runs the same layers.

        Activations take the room of `recompute_above` tokens at most. A longer batch keeps them for as many
        layers as fit in that room, and recomputes the rest.
        """
        layers, table = self._layers, self.causal_lm.get_input_embeddings()
        recomputed = len(layers) - len(layers) * recompute_above // tokens if torch.is_grad_enabled() else 0
        with ExitStack() as stack:
            if _is_plain_lookup(table) and hasattr(table.weight, "main_grad"):
                lookup = partial(_Lookup.apply, table.weight, table.padding_idx, table.weight.main_grad)
                stack.enter_context(forward_replaced(table, lookup))
            for index, layer in enumerate(layers):
                run = layer.forward
                if self._compiles and tokens > 1:  # torch would compile again for a length of 1
                    run = partial(_compiled(type(layer).forward), layer)
                if index < recomputed:
                    run = partial(checkpoint, run, use_reentrant=False, preserve_rng_state=False)
                stack.enter_context(forward_replaced(layer, run))
            # Nor may it tie the length to another size that happens to equal it.
            with torch.fx.experimental._config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
                yield


@cache
def _compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    """One function for all layers of a kind, so that they share their graphs."""
    return torch.compile(forward, dynamic=True)


def _is_plain_lookup(table: Any) -> bool:
    return type(table) is torch.nn.Embedding and not (table.max_norm or table.scale_grad_by_freq)


class _Lookup(torch.autograd.Function):
    """Autograd would make a gradient of the whole table for every micro-batch. This adds to its rows."""

    @staticmethod
    def forward(context: Any, weight: Tensor, padding: int | None, total: Tensor, ids: Tensor) -> Tensor:
        context.rows = total, ids.flatten(), -1 if padding is None else padding
        return torch.nn.functional.embedding(ids, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, ...]:
        total, ids, padding = context.rows  # the padding's row is never trained
        total.index_add_(0, ids, gradient.flatten(0, -2).float() * (ids != padding)[:, None])
        return (None,) * 4
