"""What a loss is written in, and the policy gradient's objectives as pure functions of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor, float64

from ..metrics import Tally
from ..recipe.schema import LossSettings
from ..records import Rollout, Trace
from .packing import on_device


@dataclass(frozen=True)
class Segments:
    """S whole traces, with the T tokens inside their loss masks end to end."""

    traces: list[Trace]
    which: Tensor  # [S], their places in the list that the policy was given
    lengths: Tensor  # [S]

    @cached_property
    def bounds(self) -> list[int]:
        return [0, *accumulate(trace.token_count for trace in self.traces)]

    def sums(self, values: Tensor) -> Tensor:
        """[T] to [S]."""
        return torch.segment_reduce(values.double(), "sum", lengths=self.lengths, unsafe=True).float()

    def per_token(self, values: Tensor) -> Tensor:
        """[S] to [T]. Giving the size keeps the host from waiting for the device."""
        return values.repeat_interleave(self.lengths, output_size=self.bounds[-1])

    def per_trace(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.split([trace.token_count for trace in self.traces])

    def stored(self, of: Callable[[Trace], Tensor | None], otherwise: Tensor) -> Tensor:
        pieces = zip(map(of, self.traces), self.per_trace(otherwise), strict=True)
        return torch.cat([other if piece is None else piece for piece, other in pieces])


@dataclass(frozen=True)
class Scores(Segments):
    logprobs: Tensor  # [T]; these two carry gradient
    entropy: Tensor

    @cached_property
    def ratios(self) -> Tensor:
        """R of each trace. Subtracting first keeps the digits that two sums near -10,000 would lose."""
        return self.sums(self.logprobs - self.reference)

    @cached_property
    def reference(self) -> Tensor:
        return torch.cat([_reference(trace) for trace in self.traces])

    @cached_property
    def old(self) -> Tensor:
        """The present log-probs stand in where there are none: the weights have not moved, or A is 0."""
        return self.stored(lambda trace: trace.old_logprobs, self.logprobs.detach())


class Report:
    """What a pass with gradient saw, summed over tokens. It stays on the device until it is read."""

    def __init__(self, traces: Sequence[Trace], device: torch.device) -> None:
        self.tokens = sum(trace.token_count for trace in traces)
        self.entropy, self.clipped, self.kl, self.teacher_kl = (
            torch.zeros((), dtype=float64, device=device) for _ in range(4)
        )

    def add_to(self, tally: Tally, stream: str, weight: float = 1.0) -> None:
        tally.add_share(f"{stream}/entropy", weight * float(self.entropy), weight * self.tokens)
        tally.add_share(f"{stream}/clip_fraction", weight * float(self.clipped), weight * self.tokens)


def ratios_of(traces: Sequence[Trace], logprobs: Sequence[Tensor], device: torch.device) -> Tensor:
    """R of each trace, as `Scores.ratios` sums it."""
    each = [(x - _reference(t)).sum(dtype=float64) for t, x in zip(traces, logprobs, strict=True)]
    return torch.stack(each).float() if each else torch.zeros(0, device=device)


def policy_loss(
    scores: Scores, advantages: Tensor, settings: LossSettings, report: Report, kl_coef: float = 0.0,
    teacher_coef: float = 0.0,
) -> Tensor:  # fmt: skip
    """-sum(term) over the tokens of these rollouts, with one A each. PG is this times `policy_scale`."""
    advantage = scores.per_token(advantages)
    if teacher_coef:
        gap = scores.stored(lambda trace: trace.teacher_logprobs, scores.old) - scores.old
        report.teacher_kl -= gap.sum()
        advantage = advantage + teacher_coef * gap
    terms, clipped = _surrogate(scores, advantage, settings)
    report.clipped += clipped.sum()
    if kl_coef:
        d = scores.reference - scores.logprobs
        kl = (scores.logprobs - scores.old).exp() * (d.expm1() - d)
        report.kl += kl.detach().sum()
        terms = terms - kl_coef * kl
    return -(terms / scores.per_token(scores.lengths) if settings.average == "sequences" else terms).sum()


def _surrogate(scores: Scores, advantage: Tensor, settings: LossSettings) -> tuple[Tensor, Tensor]:
    """For each token, from its A: its term of PG, and whether the clip took hold of it."""
    moved = scores.logprobs - scores.old
    if settings.importance_cap:
        engine = scores.stored(lambda trace: _engine_logprobs(trace, advantage.device), scores.old)
        advantage = advantage * (scores.old - engine).exp().clamp(max=settings.importance_cap)
    if settings.objective == "gspo":
        moved = scores.per_token(scores.sums(moved) / scores.lengths)
    rho, lowest, highest = moved.detach().exp(), 1 - settings.clip_low, 1 + settings.clip_high
    if settings.objective == "cispo":
        return rho.clamp(max=highest) * advantage * scores.logprobs, (rho > highest) & (advantage != 0)
    clipped = is_clipped(rho, advantage, settings)
    # Choosing before the exponential keeps a clipped ratio's overflow out of the gradient.
    free = moved.where(~clipped & (advantage != 0), 0).exp()
    return torch.where(clipped, rho.clamp(lowest, highest), free) * advantage, clipped


def is_clipped(rho: Tensor, advantage: Tensor, settings: LossSettings) -> Tensor:
    return (advantage > 0) & (rho > 1 + settings.clip_high) | (advantage < 0) & (rho < 1 - settings.clip_low)


def _reference(trace: Trace) -> Tensor:
    assert trace.ref_logprobs is not None
    return trace.ref_logprobs


def _engine_logprobs(trace: Trace, device: torch.device) -> Tensor | None:
    if isinstance(trace, Rollout) and trace.engine_logprobs is not None:
        return on_device(trace.engine_logprobs.numpy(), device)
    return None
