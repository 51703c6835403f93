"""The jobs that the kernel benchmark times, done by us, by a peer, and as their matmuls alone."""

from collections.abc import Callable
from itertools import accumulate, cycle, islice

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import fest_kernels

from .peers import Peer, liger_dpo_loss, liger_policy_loss, quack_cross_entropy

# Each task's fewest products with the vocabulary.
TASKS = {
    "grpo_loss": 3,
    "DPO": 3,
    "GSPO": 3,
    "SFT": 3,
    "token_logprobs forward": 1,
    "token_logprobs": 4,
    "sequence_logratios": 4,
}
BY_SEQUENCE_LOSS = ("DPO", "GSPO", "SFT")
WITH_ENTROPY = ("grpo_loss", "token_logprobs forward", "token_logprobs")
# Peers that fuse a whole loss, and the tasks that they can do.
FUSED_LOSSES = {"Liger's loss": ("grpo_loss", "DPO", "GSPO"), "quack": ("SFT",)}
_ENTROPY_WEIGHT = 0.5  # heavy, so that a wrong entropy gradient shows in the check


def real_lengths(tokens: int) -> list[int]:
    """The step benchmark's responses, cut off at `tokens` in all, and even in number."""
    from .workload import Workload

    groups, lengths = Workload(shrink=1).sampled(with_demos=False)["problems"], list[int]()
    responses = cycle(len(rollout.response) for group in groups for rollout in group.rollouts)
    while left := tokens - sum(lengths):
        lengths.append(min(next(responses), left))
    if len(lengths) % 2:
        shortest = min(length for length in lengths if length > 1)
        at = lengths.index(shortest)
        lengths[at : at + 1] = [shortest // 2, shortest - shortest // 2]
    return lengths


def matmuls_alone(hidden: Tensor, weight: Tensor, count: int) -> Callable[[], None]:
    """A task's products with nothing between them, into memory that is already there."""
    logits, of_hidden, of_weight = hidden @ weight.T, torch.empty_like(hidden), torch.empty_like(weight)
    forward = (hidden, weight.T, logits)
    products = [forward, (logits, weight, of_hidden), (logits.T, hidden, of_weight), forward]

    def multiply() -> None:
        for left, right, out in products[:count]:
            torch.mm(left, right, out=out)

    return multiply


class Job:
    """Each way of doing it returns what it computed, so that answers can be compared."""

    def __init__(
        self, task: str, lengths: list[int], width: int, vocab: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        torch.manual_seed(0)
        tokens = sum(lengths)
        self.task, self.lengths, self.tokens = task, lengths, tokens
        self.has_gradient, self.has_entropy = "forward" not in task, task in WITH_ENTROPY
        self.starts = [0, *accumulate(lengths)]
        self.beta = 0.1 / tokens  # DPO has no reference here, and its sigmoid must not saturate
        with device:
            self.hidden = torch.randn(tokens, width, dtype=dtype).requires_grad_(self.has_gradient)
            self.weight = (
                torch.randn(vocab, width, dtype=dtype).mul_(2 / width**0.5).requires_grad_(self.has_gradient)
            )
            self.targets = torch.randint(vocab, (tokens,))
            self.bounds = torch.tensor(self.starts)
            self.counts = self.bounds.diff()
            self.per_sequence = torch.tensor([*islice(cycle([1.0, -0.5, 0.7, -1.2]), len(lengths))])
            self.per_token = self.per_sequence.repeat_interleave(self.counts)
            # Some ratios are clipped, and none lies where rounding would decide that.
            moved = 0.6 * torch.randint(-1, 2, (tokens,))
            if task == "GSPO":
                moved = (self.per_token > 0.8) * -0.6 + 0.1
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
        if self.task in BY_SEQUENCE_LOSS:
            bounds = self.starts[:: 2 if self.task == "DPO" else 1]  # a pair is one sequence
            out = fest_kernels.sequence_loss(*self.inputs, bounds, self._sequence_loss)
            return self._with_gradients(out.loss, out.logprobs)
        if self.task == "sequence_logratios":
            ratios = fest_kernels.sequence_logratios(*self.inputs, self.old - 1, self.bounds)
            assert isinstance(ratios, Tensor)
            return self._with_gradients(ratios @ self.per_sequence, ratios)
        logprobs, entropies = fest_kernels.token_logprobs(*self.inputs)
        return self._from_scores(logprobs, entropies if entropy else None)

    def by_peer(self, peer: Peer) -> list[Tensor]:
        return self._from_scores(*peer.scores(*self.inputs, self.has_entropy and peer.gives_entropy))

    def by_fused_loss(self) -> list[Tensor]:
        if self.task == "SFT":
            return self._with_gradients(quack_cross_entropy(*self.inputs))
        hidden, targets = self._padded(self.hidden, 0), self._padded(self.targets, -100)
        if self.task == "DPO":
            return self._with_gradients(liger_dpo_loss(hidden, self.weight, targets, self.beta))
        inputs = hidden, self.weight, targets, self._padded(self.old, 0), self.per_sequence
        return self._with_gradients(
            liger_policy_loss(*inputs, "sequence" if self.task == "GSPO" else "token")
        )

    def matmuls_alone(self) -> Callable[[], None]:
        return matmuls_alone(self.hidden.detach(), self.weight.detach(), TASKS[self.task])

    def gradient_bytes(self) -> int:
        """The gradients, and the fp32 sum of the weight's where that is not the gradient itself."""
        fp32_sum = 0 if self.weight.dtype == torch.float32 else 4 * self.weight.numel()
        return self.has_gradient * (self.hidden.nbytes + self.weight.nbytes + fp32_sum)

    def _from_scores(self, logprobs: Tensor, entropy: Tensor | None) -> list[Tensor]:
        if not self.has_gradient:
            return [logprobs] if entropy is None else [logprobs, entropy]
        if self.task in BY_SEQUENCE_LOSS:
            every = range(len(self.lengths) // (2 if self.task == "DPO" else 1))
            return self._with_gradients(self._sequence_loss(logprobs, entropy, every), logprobs)
        if self.task == "sequence_logratios":
            ratios = _sums(logprobs - (self.old - 1), self.lengths)
            return self._with_gradients(ratios @ self.per_sequence, ratios)
        gain = logprobs * self.per_token
        if self.task == "grpo_loss":
            gain = _clipped((logprobs - self.old).exp(), self.per_token)
        return self._with_gradients(
            -(gain if entropy is None else gain + _ENTROPY_WEIGHT * entropy).mean(), logprobs
        )

    def _sequence_loss(self, logprobs: Tensor, entropy: Tensor | None, sequences: range) -> Tensor:
        first, stop = sequences.start, sequences.stop
        if self.task == "SFT":
            return -logprobs.sum() / self.tokens
        if self.task == "DPO":
            chosen, rejected = _sums(logprobs, self.lengths[2 * first : 2 * stop]).view(-1, 2).T
            return -F.logsigmoid(self.beta * (chosen - rejected)).sum() / (len(self.lengths) // 2)
        moved = _sums(logprobs - self.old[self.starts[first] : self.starts[stop]], self.lengths[first:stop])
        ratios = (moved / self.counts[first:stop]).exp()
        return -_clipped(ratios, self.per_sequence[first:stop]).sum() / len(self.lengths)

    def _padded(self, values: Tensor, padding: int) -> Tensor:
        each = values.split(self.lengths)
        return pad_sequence([*each[::2], *each[1::2]] if self.task == "DPO" else list(each), True, padding)

    def _with_gradients(self, loss: Tensor, *outputs: Tensor) -> list[Tensor]:
        return [*torch.autograd.grad(loss, (self.hidden, self.weight)), *(x.detach() for x in outputs)]


def _sums(values: Tensor, lengths: list[int]) -> Tensor:
    return torch.stack([each.sum() for each in values.split(lengths)])


def _clipped(ratios: Tensor, advantages: Tensor) -> Tensor:
    return torch.minimum(ratios * advantages, ratios.clamp(0.8, 1.3) * advantages)
