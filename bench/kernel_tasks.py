"""The four jobs that the kernel benchmark times, done by us, by a peer, and as bare products."""

from collections.abc import Callable

import torch
from torch import Tensor

import fest_kernels

from .peers import Peer, liger_grpo_loss

# Each task's fewest products with the vocabulary.
TASKS = {"grpo_loss": 3, "token_logprobs forward": 1, "token_logprobs": 4, "sequence_logratios": 4}
_SEQUENCES, _ENTROPY_WEIGHT = 4, 0.5  # heavy, so that a wrong entropy gradient shows in the check


class Job:
    """Each way of doing it returns what it computed, so that answers can be compared."""

    def __init__(
        self, task: str, tokens: int, width: int, vocab: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        torch.manual_seed(0)
        self.task, self.tokens = task, tokens
        self.has_gradient, self.has_entropy = "forward" not in task, task != "sequence_logratios"
        with device:
            self.hidden = torch.randn(tokens, width, dtype=dtype).requires_grad_(self.has_gradient)
            self.weight = (
                torch.randn(vocab, width, dtype=dtype).mul_(2 / width**0.5).requires_grad_(self.has_gradient)
            )
            self.targets = torch.randint(vocab, (tokens,))
            self.per_sequence = torch.tensor([1.0, -0.5, 0.7, -1.2])
            self.per_token = self.per_sequence.repeat_interleave(tokens // _SEQUENCES)
            self.bounds = torch.arange(_SEQUENCES + 1) * (tokens // _SEQUENCES)
            # Some ratios are clipped, and none lies where rounding would decide that.
            moved = 0.6 * torch.randint(-1, 2, (tokens,))
        self.inputs = (self.hidden, self.weight, self.targets)
        with torch.no_grad():
            self.old = fest_kernels.token_logprobs(*self.inputs)[0] + moved

    def ours(self, entropy: bool) -> list[Tensor]:
        if self.task == "grpo_loss":
            scale, bonus = 1 / self.tokens, entropy * _ENTROPY_WEIGHT / self.tokens
            out = fest_kernels.grpo_loss(
                *self.inputs, self.old, self.per_token, scale=scale, entropy_scale=bonus
            )
            return self._with_gradients(out.loss, out.logprobs)
        if self.task == "sequence_logratios":
            ratios = fest_kernels.sequence_logratios(*self.inputs, self.old - 1, self.bounds)
            assert isinstance(ratios, Tensor)
            return self._with_gradients(ratios @ self.per_sequence, ratios)
        logprobs, entropies = fest_kernels.token_logprobs(*self.inputs)
        return self._from_scores(logprobs, entropies if entropy else None)

    def by_peer(self, peer: Peer) -> list[Tensor]:
        return self._from_scores(*peer.scores(*self.inputs, self.has_entropy and peer.gives_entropy))

    def by_ligers_grpo_loss(self) -> list[Tensor]:
        hidden, targets, old = (
            x.unflatten(0, (_SEQUENCES, -1)) for x in (self.hidden, self.targets, self.old)
        )
        return self._with_gradients(liger_grpo_loss(hidden, self.weight, targets, old, self.per_sequence))

    def bare_products(self) -> Callable[[], None]:
        """The same products with nothing between them, into memory that is already there."""
        hidden, weight = self.hidden.detach(), self.weight.detach()
        logits, of_hidden, of_weight = hidden @ weight.T, torch.empty_like(hidden), torch.empty_like(weight)
        forward = (hidden, weight.T, logits)
        products = [forward, (logits, weight, of_hidden), (logits.T, hidden, of_weight), forward]

        def multiply() -> None:
            for left, right, out in products[: TASKS[self.task]]:
                torch.mm(left, right, out=out)

        return multiply

    def gradient_bytes(self) -> int:
        """The gradients, and the fp32 sum of the weight's where that is not the gradient itself."""
        fp32_sum = 0 if self.weight.dtype == torch.float32 else 4 * self.weight.numel()
        return self.has_gradient * (self.hidden.nbytes + self.weight.nbytes + fp32_sum)

    def _from_scores(self, logprobs: Tensor, entropy: Tensor | None) -> list[Tensor]:
        if not self.has_gradient:
            return [logprobs] if entropy is None else [logprobs, entropy]
        if self.task == "sequence_logratios":
            ratios = (logprobs - (self.old - 1)).view(_SEQUENCES, -1).sum(1)
            return self._with_gradients(ratios @ self.per_sequence, ratios)
        gain = logprobs * self.per_token
        if self.task == "grpo_loss":
            rho = (logprobs - self.old).exp()
            gain = torch.minimum(rho * self.per_token, rho.clamp(0.8, 1.3) * self.per_token)
        return self._with_gradients(
            -(gain if entropy is None else gain + _ENTROPY_WEIGHT * entropy).mean(), logprobs
        )

    def _with_gradients(self, loss: Tensor, *outputs: Tensor) -> list[Tensor]:
        return [*torch.autograd.grad(loss, (self.hidden, self.weight)), *(x.detach() for x in outputs)]
