"""The passes that methods are written in. They hide packing, micro-batches and the kernels."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar, cast

import torch
from torch import Tensor

from ..distributed.ranks import Ranks
from ..errors import InputError, RunError
from ..recipe.schema import LossSettings, OptimSettings
from ..records import Rollout, Trace
from .fused_model import FusedModel, Head
from .head_losses import SequenceLoss, on_clipped, on_likelihood, on_sequences
from .objectives import Report, Scores, policy_loss, ratios_of
from .packing import MicroBatch, micro_batches, on_device
from .reference import Reference
from .sharding import Lockstep, Pass, local

T = TypeVar("T")
AnyTrace = TypeVar("AnyTrace", bound=Trace)
_FEWEST_TOKENS = 256  # below this, halving frees next to nothing
# Takes R of some traces, and their places in the list that the policy was given.
OfRatios = Callable[[Tensor, Tensor], Tensor]


class Policy:
    def __init__(
        self,
        model: FusedModel,
        weights: dict[str, Tensor],
        reference: Reference | None,
        loss: LossSettings,
        optim: OptimSettings,
        ranks: Ranks,
    ) -> None:
        self.weights = weights  # the fp32 masters, by name, to be read and not written
        self.has_moved = False  # since the step's rollouts were sampled
        self.fused, self.model, self._reference, self._loss = model, model.causal_lm, reference, loss
        self.device = ranks.device
        self.micro_batch_tokens, self.recompute_above = (
            int(optim.micro_batch_tokens),
            int(optim.recompute_above),
        )
        self.newly_scored: set[Trace] = set()  # by the reference, until the learner has shared them
        self._router_weights: dict[Trace, float] = {}  # of the auxiliary losses that are yet to be added
        self.has_reference = reference is not None
        roots = list({model: None} | ({reference.fused: None} if reference else {}))
        self._lockstep = Lockstep(ranks, roots, self._idle_pass) if optim.shard is True else None

    @property
    def reference(self) -> Reference:
        if self._reference is None:
            raise InputError("the method asks for the reference model, so it needs uses_reference = True")
        return self._reference

    def refresh_reference(self, scored: Sequence[Trace]) -> None:
        """Makes the reference a copy of the policy, and forgets what the old one made of `scored`."""
        for name, weight in self.weights.items():
            local(self.reference.weights[name]).copy_(local(weight))
        for trace in scored:
            trace.ref_logprobs = None

    def shrinking_to_fit(self, work: Callable[[], T]) -> T:
        """Repeats `work`, with smaller micro-batches from then on, for as long as it runs out of memory."""
        while True:
            with suppress(torch.OutOfMemoryError):
                return self._lockstep.together(work) if self._lockstep else work()
            if not self.recompute_above and self.micro_batch_tokens == 1:
                raise RunError(
                    "out of memory with one sequence at a time and every layer recomputed: "
                    "`fest-fast plan` on this recipe shows what to change"
                )
            gc.collect()  # the failed attempt's tensors may hang on its traceback
            torch.cuda.empty_cache()
            kept = min(self.recompute_above, self.micro_batch_tokens) // 2
            self.micro_batch_tokens, self.recompute_above = (kept, kept) if kept >= _FEWEST_TOKENS else (1, 0)
            print(
                f"out of memory: going on with optim.micro_batch_tokens = {self.micro_batch_tokens} "
                f"and optim.recompute_above = {self.recompute_above}",
                flush=True,
            )

    def wait_for_gradient(self) -> None:
        """A sharded gradient is being added to until every rank has come here."""
        if self._lockstep:
            self._lockstep.wait_for(Pass.NONE)

    # Without gradient.

    def logprobs(self, traces: Sequence[Trace]) -> list[Tensor]:
        """Of each response token."""
        return self._logprobs(self.fused, traces, Pass.SCORE)

    def score_old(self, traces: Sequence[Trace]) -> None:
        """Keeps their log-probs under the present weights, for updates that come after those have moved."""
        for trace, logprobs in zip(traces, self.logprobs(traces), strict=True):
            trace.old_logprobs = logprobs

    def score_reference(self, traces: Sequence[Trace]) -> None:
        """Keeps their log-probs under the reference, for those that have none yet."""
        if missing := [trace for trace in traces if trace.ref_logprobs is None]:
            with self.reference.in_use() as model:
                for trace, logprobs in zip(
                    missing, self._logprobs(model, missing, Pass.REFERENCE), strict=True
                ):
                    trace.ref_logprobs = logprobs
            self.newly_scored.update(missing)

    def logratios(self, traces: Sequence[Trace]) -> Tensor:
        """R of each trace."""
        self.score_reference(traces)
        return ratios_of(traces, self.logprobs(traces), self.device)

    # Each of these adds a gradient.

    def policy_gradient(
        self,
        traces: Sequence[Trace],
        advantages: Tensor | OfRatios,
        scale: float,
        entropy_scale: float,
        kl_coef: float = 0.0,
    ) -> Report:
        """Of -scale * sum(term) - entropy_scale * sum(H), over tokens, with the recipe's objective.

        There is one advantage a trace, which may depend on R.
        """
        needs_reference, settings = bool(kl_coef) or callable(advantages), self._loss
        self._require_old_logprobs(traces, None if needs_reference else advantages)
        plain = settings.objective == "clip" and not (needs_reference or settings.importance_cap)
        if plain and isinstance(advantages, Tensor) and all(isinstance(trace, Rollout) for trace in traces):
            report = Report.of(traces, self.device)
            for batch in self._batches(traces):
                self.backward(
                    batch, partial(on_clipped, batch, advantages, settings, scale, entropy_scale, report)
                )
            return report

        def loss(scores: Scores, report: Report) -> Tensor:
            if callable(advantages):
                ratios = report.ratios[scores.which] = scores.ratios.detach()
                each = advantages(ratios, scores.which).detach()
            else:
                each = advantages[scores.which]
            return scale * policy_loss(scores, each, settings, report, kl_coef)

        self.score_reference(traces if needs_reference else [])
        return self._sequence_gradient(traces, loss, entropy_scale)

    def ratio_gradient(self, traces: Sequence[Trace], loss: OfRatios, entropy_scale: float) -> Report:
        """Of loss(R) - entropy_scale * sum(H). `loss` must be a sum of one term a trace."""

        def of_scores(scores: Scores, report: Report) -> Tensor:
            report.ratios[scores.which] = scores.ratios.detach()
            return loss(scores.ratios, scores.which)

        self.score_reference(traces)
        return self._sequence_gradient(traces, of_scores, entropy_scale)

    def token_gradient(
        self,
        traces: Sequence[AnyTrace],
        loss: Callable[[AnyTrace, Tensor, Tensor], Tensor],
        entropy_scale: float = 0.0,
    ) -> Report:
        """Of the sum over traces of loss(trace, log p, H) - entropy_scale * sum(H).

        log p and H have one value a response token, and both carry gradient.
        """

        def of_scores(scores: Scores, _: Report) -> Tensor:
            each = (scores.per_trace(scores.logprobs), scores.per_trace(scores.entropy))
            return torch.stack(list(map(loss, cast(list[AnyTrace], scores.traces), *each))).sum()

        return self._sequence_gradient(traces, of_scores, entropy_scale)

    def likelihood_gradient(self, traces: Sequence[Trace], weights: Tensor) -> None:
        """Of -sum(weight * log p)."""
        for batch in self._batches(traces):
            self.backward(batch, partial(on_likelihood, weights[batch.which], batch.response_lengths))

    def backward(self, batch: MicroBatch, loss: Callable[[Head], Tensor]) -> None:
        owed = [self._router_weights.pop(trace, 0.0) for trace in batch.traces]
        weights = on_device(owed, self.device) if any(owed) else None
        self._run(Pass.GRADIENT, lambda: self.fused(batch, loss, self.recompute_above, weights).backward())

    @contextmanager
    def adding_router_loss(self, weights: Mapping[Trace, float]) -> Iterator[None]:
        """Of each trace once, if the model has one: in its first pass in here, or else in one of its own."""
        self._router_weights = {x: w for x, w in weights.items() if w and self.fused.traits.router_coef}
        yield
        if left := list(self._router_weights):
            self.likelihood_gradient(left, torch.zeros(len(left), device=self.device))

    def _run(self, kind: Pass, work: Callable[[], T]) -> T:
        return self._lockstep.run(kind, work) if self._lockstep else work()

    def _idle_pass(self, kind: Pass) -> None:
        (batch,) = self._batches([Trace([0], [0])])
        model = self.reference.fused if kind == Pass.REFERENCE else self.fused
        with torch.set_grad_enabled(kind == Pass.GRADIENT):
            loss = model(batch, partial(on_likelihood, batch.targets * 0.0, batch.response_lengths), 0)
        if kind == Pass.GRADIENT:
            loss.backward()

    def _sequence_gradient(self, traces: Sequence[Trace], loss: SequenceLoss, entropy_scale: float) -> Report:
        report = Report.of(traces, self.device)
        for batch in self._batches(traces):
            self.backward(batch, partial(on_sequences, batch, loss, entropy_scale, report))
        return report

    def _batches(self, traces: Sequence[Trace]) -> Iterator[MicroBatch]:
        return micro_batches(traces, self.micro_batch_tokens, self.device, None, self.fused.traits.padded)

    @torch.no_grad()
    def _logprobs(self, model: FusedModel, traces: Sequence[Trace], kind: Pass) -> list[Tensor]:
        scored: dict[Trace, Tensor] = {}
        for batch in self._batches(traces):
            logprobs = self._run(kind, partial(model, batch, Head.logprobs, self.recompute_above))
            scored.update(
                zip(batch.traces, logprobs.split([len(t.response) for t in batch.traces]), strict=True)
            )
        return [scored[trace] for trace in traces]

    def _require_old_logprobs(self, traces: Sequence[Trace], advantages: object) -> None:
        """A rollout whose advantage is known to be 0 needs none."""
        lacking = [
            n for n, trace in enumerate(traces) if isinstance(trace, Rollout) and trace.old_logprobs is None
        ]
        if (
            self.has_moved
            and lacking
            and (not isinstance(advantages, Tensor) or advantages.cpu()[lacking].any())
        ):
            raise InputError(
                "the method reinforces rollouts that have no old log-probs: it needs "
                'demo_rollouts = "reinforced", or a needs_old_logprobs that returns them'
            )
