"""A micro-batch's log-probs or loss, by one call of a kernel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import fest_kernels

from ..recipe.schema import LossSettings
from .grad_vocab import GradVocab
from .objectives import Report, Scores, Segments, is_clipped


@dataclass(frozen=True)
class Head(Segments):
    """The kernels, bound to the hidden states that predict a token inside a loss mask, and to no others."""

    hidden: Tensor
    weight: Tensor
    targets: Tensor
    options: dict[str, Any]
    grad_vocab: GradVocab

    def __getitem__(self, some: slice) -> "Head":
        """Of some of its traces."""
        first, last, _ = some.indices(len(self.traces))
        tokens = slice(self.bounds[first], self.bounds[last])
        head = replace(self, traces=self.traces[some], which=self.which[some], lengths=self.lengths[some])
        return replace(head, hidden=self.hidden[tokens], targets=self.targets[tokens])

    @torch.no_grad()
    def logprobs(self) -> tuple[Tensor, ...]:
        """Of each trace."""
        logprobs, _ = fest_kernels.token_logprobs(self.hidden, self.weight, self.targets, **self.options)
        return self.per_trace(logprobs)

    def sequence_loss(self, loss: Callable[[Scores], Tensor], entropy_scale: float, report: Report) -> Tensor:
        """loss(scores) - entropy_scale * sum(H)."""

        def of_some(logprobs: Tensor, entropy: Tensor, sequences: range) -> Tensor:
            some = slice(sequences.start, sequences.stop)
            scores = Scores(self.traces[some], self.which[some], self.lengths[some], logprobs, entropy)
            return loss(scores) - entropy_scale * entropy.sum()

        out = self._call(fest_kernels.sequence_loss, self.bounds, of_some)
        report.entropy += out.entropy.sum()
        return out.loss

    def clipped_loss(
        self, advantages: Tensor, settings: LossSettings, scale: float, entropy_scale: float, report: Report
    ) -> Tensor:
        """The paper's objective. It needs no whole sequence, so even the longest has its logits made once."""
        each = self.per_token(advantages / (self.lengths if settings.average == "sequences" else 1))
        old = None
        if any(trace.old_logprobs is not None for trace in self.traces):
            old = self.stored(lambda trace: trace.old_logprobs, each)  # A is 0 where there are none
        clips = (settings.clip_low, settings.clip_high)
        out = self._call(fest_kernels.grpo_loss, old, each, *clips, scale, entropy_scale)
        report.entropy += out.entropy.sum()
        if old is not None:
            report.clipped += is_clipped((out.logprobs - old).exp(), each, settings).sum()
        return out.loss

    def likelihood_loss(self, weights: Tensor) -> Tensor:
        """-sum(weight * log p), which has the policy gradient's gradient at rho = 1."""
        return self._call(fest_kernels.grpo_loss, None, self.per_token(weights)).loss

    def _call(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """The weight's gradient is accumulated during the call, if the optimiser has a place for it."""
        inputs, total = (self.hidden, self.weight, self.targets), getattr(self.weight, "main_grad", None)
        out = kernel(*inputs, *arguments, weight_grad=total, grad_vocab=self.grad_vocab.share, **self.options)
        self.grad_vocab.watch(self.hidden, out.left_out)
        return out
