"""MIFO: L_I, and an extra update whenever 128 demos have queued, with half of the parameters frozen.

A demo joins the queue when at most 1/8 of its prompt's group is right. The update's loss is the mean over
demos of the mean of -log p on the fifth of the demo's tokens with the highest H. It spares the parameters
that RL moved most: by a running mean, with factor 0.5, of each one's L2 change since the last such update.
Source, UNCONFIRMED: a note on arXiv 2510.04454, and not its code.
Our choices: the queue's size; ReLIFT's second AdamW; a parameter is a whole tensor; the fifth is rounded up.
"""

import math
from typing import Any

from torch import Tensor

from ..metrics import Tally
from ..model.sharding import whole
from ..records import Group, Part, Prompt, Step, Trace
from .base import BASELINE
from .relift import ReLIFT


class MIFO(ReLIFT):
    defaults = BASELINE | {"data.shots": "all", "loss.queue_size": 128}

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state["moved"] = dict.fromkeys(self.policy.weights, 0.0)
        self._remember_weights()

    def is_hard(self, group: Group) -> bool:
        return 8 * sum(rollout.right for rollout in group.rollouts) <= len(group.rollouts)

    def fine_tune(self, step: Step, batches: list[list[Prompt]]) -> None:
        moved = self.state["moved"]
        for name, weight in self.policy.weights.items():
            change = whole(weight) - whole(self.state[f"before/{name}"]).to(weight.device)
            moved[name] = (moved[name] + float(change.norm())) / 2
        frozen = sorted(moved, key=moved.get, reverse=True)[: len(moved) // 2]
        for batch in batches:
            step.extra_update(batch, self._uncertain_tokens, frozen)
        self._remember_weights()

    def _uncertain_tokens(self, part: Part, tally: Tally) -> None:
        weights = part.demos(1 / part.group_count)

        def loss(demo: Trace, logprobs: Tensor, entropy: Tensor) -> Tensor:
            chosen = entropy.topk(math.ceil(len(entropy) / 5)).indices
            return -weights[demo] * logprobs[chosen].mean()

        self.policy.token_gradient(list(weights), loss)

    def _remember_weights(self) -> None:
        self.state |= {f"before/{name}": x.to("cpu", copy=True) for name, x in self.policy.weights.items()}
