"""The auxiliary loss that balances a mixture of experts, as its own forward pass makes it of one sequence."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def router_losses(model: Any, router_logits: Sequence[Tensor], rows: Tensor | None, bounds: Tensor) -> Tensor:
    """Of each sequence. `rows` has their inputs end to end, unless the routers' outputs are laid so already.

    The loss is not linear in the tokens, so that of a whole micro-batch would depend on the packing.
    """
    top_k = getattr(model, "num_experts_per_tok", None) or model.config.get_text_config().num_experts_per_tok
    total: Any = 0
    for logits in router_logits:
        probabilities = logits.flatten(0, -2).float().softmax(-1)
        chosen = torch.zeros_like(probabilities).scatter_(1, probabilities.topk(top_k).indices, 1.0)
        total = total + torch.stack([chosen, probabilities], 1)
    total = total if rows is None else total.index_select(0, rows)
    means = torch.segment_reduce(total / len(router_logits), "mean", lengths=bounds.diff(), unsafe=True)
    return means.shape[-1] * (means[:, 0] * means[:, 1]).sum(-1)
