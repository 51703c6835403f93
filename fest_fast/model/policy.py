"""The passes that methods are written in. They hide packing, micro-batches and the kernels."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from ..distributed.ranks import Ranks
from ..errors import InputError, RunError
from ..recipe.schema import Recipe
from ..records import Rollout, Trace
from .allocator import use_expandable_segments
from .family_check import traits_of
from .fused_model import FusedModel
from .head import Head
from .objectives import Report, Scores, policy_loss, ratios_of
from .optimizer import Optimizer
from .packing import MicroBatch, micro_batches, on_device
from .reference import PolicyWithoutAdapters, Reference, Teacher
from .sharding import Lockstep, Pass, local, shard

T = TypeVar("T")
AnyTrace = TypeVar("AnyTrace", bound=Trace)
_FEWEST_TOKENS = 256  # below this, halving frees next to nothing


class Policy:
    def __init__(
        self, model: Any, recipe: Recipe, ranks: Ranks, uses_reference: bool, uses_extra_updates: bool,
        teacher: Any = None,
    ) -> None:  # fmt: skip
        """Takes over a model as it was loaded, with any adapters."""
        self.model, self.device, self.loss_settings = model, ranks.device, recipe.loss
        optim, traits = recipe.optim, traits_of(model.config)
        for name in traits.unused:
            model.get_submodule(name).requires_grad_(False)
        self.has_reference, self._reference = uses_reference or bool(recipe.loss.kl_coef), None
        if self.has_reference and not recipe.model.lora_rank:  # before the model is fused, sharded or cast
            self._reference = Reference(model, recipe, ranks)
        self.fused = FusedModel(model, recipe.model, recipe.rollout.temperature, traits)
        if self.has_reference and recipe.model.lora_rank:
            self._reference = PolicyWithoutAdapters(self.fused)
        self._teacher = Teacher(teacher, recipe, ranks) if teacher else None
        frozen = {Pass.REFERENCE: self._reference, Pass.TEACHER: self._teacher}
        self._frozen = {kind: each.fused for kind, each in frozen.items() if each}
        self._lockstep = None
        if optim.shard:
            shard(self.fused, ranks, getattr(torch, recipe.model.dtype))
            self._lockstep = Lockstep(ranks, {self.fused, *self._frozen.values()}, self._idle_pass)
        self.optimizer = Optimizer(model, recipe, ranks, uses_extra_updates)
        use_expandable_segments(True)
        self.weights = self.optimizer.masters  # in fp32, by name, to be read and not written
        self.micro_batch_tokens, self.recompute_above = optim.micro_batch_tokens, optim.recompute_above
        self._has_moved = False
        self._router_weights: dict[Trace, float] = {}  # of the auxiliary losses that are yet to be added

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

    @contextmanager
    def adding_term(self, router_weights: Mapping[Trace, float], has_moved: bool) -> Iterator[None]:
        """Around a term of an update. `has_moved` is of the weights, since the rollouts were sampled.

        If the model has a router's loss, each trace's is added once: in its first pass, or in one of its own.
        """
        self._has_moved = has_moved
        self._router_weights = {
            x: w for x, w in router_weights.items() if w and self.fused.traits.router_coef
        }
        yield
        if left := list(self._router_weights):
            self.likelihood_gradient(left, torch.zeros(len(left), device=self.device))

    # Without gradient.

    def logprobs(self, traces: Sequence[Trace]) -> list[Tensor]:
        """Of each token inside the mask."""
        return self._logprobs(self.fused, traces, Pass.SCORE)

    @torch.no_grad()
    def inspect_head(self, traces: Sequence[Trace], look: Callable[[Head], T]) -> T:
        """On the first micro-batch of the traces."""
        with self._in_turn(Pass.SCORE):
            return self.fused(next(self._batches(traces)), look, 0)

    def score_old(self, traces: Sequence[Trace]) -> None:
        """Keeps their log-probs under the present weights, for updates that come after those have moved."""
        for trace, logprobs in zip(traces, self.logprobs(traces), strict=True):
            trace.old_logprobs = logprobs

    def score_reference(self, traces: Sequence[Trace]) -> None:
        """Keeps their log-probs under the reference, for those that have none yet."""
        if missing := [trace for trace in traces if trace.ref_logprobs is None]:
            with self.reference.in_use() as model:
                scores = self._logprobs(model, missing, Pass.REFERENCE)
            for trace, logprobs in zip(missing, scores, strict=True):
                trace.ref_logprobs = logprobs

    def _score_teacher(self, traces: Sequence[Trace]) -> None:
        if self._teacher and (missing := [trace for trace in traces if trace.teacher_logprobs is None]):
            with self._teacher.in_use() as model:
                scores = self._logprobs(model, list(map(self._teacher.readable, missing)), Pass.TEACHER)
            for trace, logprobs in zip(missing, scores, strict=True):
                trace.teacher_logprobs = logprobs

    def logratios(self, traces: Sequence[Trace]) -> Tensor:
        """R of each trace."""
        self.score_reference(traces)
        return ratios_of(traces, self.logprobs(traces), self.device)

    # Each of these adds a gradient.

    def policy_gradient(
        self,
        traces: Sequence[Trace],
        advantages: Tensor,
        scale: float,
        entropy_scale: float,
        kl_coef: float = 0.0,
        teacher_coef: float = 0.0,
    ) -> Report:
        """Of -scale * sum(term) - entropy_scale * sum(H), with the recipe's objective and one A a trace."""
        settings, report = self.loss_settings, Report(traces, self.device)
        is_plain = settings.objective == "clip" and not (kl_coef or teacher_coef or settings.importance_cap)

        def of_scores(scores: Scores) -> Tensor:
            own = advantages[scores.which]
            return scale * policy_loss(scores, own, settings, report, kl_coef, teacher_coef)

        def of_head(head: Head) -> Tensor:
            if is_plain and all(isinstance(trace, Rollout) for trace in head.traces):
                return head.clipped_loss(advantages[head.which], settings, scale, entropy_scale, report)
            return head.sequence_loss(of_scores, entropy_scale, report)

        self._require_old_logprobs(traces, advantages, bool(kl_coef or teacher_coef))
        self.score_reference(traces if kl_coef else [])
        self._score_teacher(traces if teacher_coef else [])
        self.backward(traces, of_head)
        return report

    def ratio_gradient(
        self, traces: Sequence[Trace], loss: Callable[[Tensor, Tensor], Tensor], entropy_scale: float
    ) -> Report:
        """Of loss(R, which) - entropy_scale * sum(H): a sum over the traces numbered `which`."""
        self.score_reference(traces)
        return self._sequence_gradient(
            traces, lambda scores: loss(scores.ratios, scores.which), entropy_scale
        )

    def token_gradient(
        self,
        traces: Sequence[AnyTrace],
        loss: Callable[[AnyTrace, Tensor, Tensor], Tensor],
        entropy_scale: float = 0.0,
    ) -> Report:
        """Of the sum over traces of loss(trace, log p, H) - entropy_scale * sum(H).

        log p and H have one value for each token inside the mask, and both carry gradient.
        """

        def of_scores(scores: Scores) -> Tensor:
            each = (scores.per_trace(scores.logprobs), scores.per_trace(scores.entropy))
            return torch.stack(list(map(loss, cast(list[AnyTrace], scores.traces), *each))).sum()

        return self._sequence_gradient(traces, of_scores, entropy_scale)

    def likelihood_gradient(self, traces: Sequence[Trace], weights: Tensor) -> None:
        """Of -sum(weight * log p)."""
        self.backward(traces, lambda head: head.likelihood_loss(weights[head.which]))

    def backward(
        self, traces: Sequence[Trace], loss: Callable[[Head], Tensor], bundles: list[list[int]] | None = None
    ) -> None:
        """Of each micro-batch's loss. `bundles` are as in `micro_batches`."""
        for batch in self._batches(traces, bundles):
            owed = [self._router_weights.pop(trace, 0.0) for trace in batch.traces]
            weights = on_device(owed, self.device) if any(owed) else None
            with self._in_turn(Pass.GRADIENT):
                self.fused(batch, loss, self.recompute_above, weights).backward()

    def _sequence_gradient(
        self, traces: Sequence[Trace], loss: Callable[[Scores], Tensor], entropy_scale: float
    ) -> Report:
        report = Report(traces, self.device)
        self.backward(traces, lambda head: head.sequence_loss(loss, entropy_scale, report))
        return report

    @torch.no_grad()
    def _logprobs(self, model: FusedModel, traces: Sequence[Trace], kind: Pass) -> list[Tensor]:
        scored: dict[Trace, Tensor] = {}
        for batch in self._batches(traces, model=model):
            with self._in_turn(kind):
                scored.update(zip(batch.traces, model(batch, Head.logprobs, 0), strict=True))
        return [scored[trace] for trace in traces]

    def _batches(
        self, traces: Sequence[Trace], bundles: list[list[int]] | None = None, model: FusedModel | None = None
    ) -> Iterator[MicroBatch]:
        padded = (model or self.fused).traits.padded
        return micro_batches(traces, self.micro_batch_tokens, self.device, bundles, padded)

    def _in_turn(self, kind: Pass) -> AbstractContextManager[None]:
        return self._lockstep.in_turn(kind) if self._lockstep else nullcontext()

    def _idle_pass(self, kind: Pass) -> None:
        model = self._frozen.get(kind, self.fused)
        (batch,) = self._batches([Trace([0], [0])], model=model)
        with torch.set_grad_enabled(kind == Pass.GRADIENT):
            loss = model(batch, lambda head: head.likelihood_loss(batch.targets * 0.0), 0)
        if kind == Pass.GRADIENT:
            loss.backward()

    def _require_old_logprobs(self, traces: Sequence[Trace], advantages: Tensor, of_all: bool) -> None:
        """With no KL term and no teacher, a rollout whose advantage is 0 needs none."""
        lacking = [n for n, x in enumerate(traces) if isinstance(x, Rollout) and x.old_logprobs is None]
        if self._has_moved and lacking and (of_all or advantages.cpu()[lacking].any()):
            raise InputError(
                "the method reinforces rollouts that have no old log-probs: it needs "
                'demo_rollouts = "reinforced", or a needs_old_logprobs that returns them'
            )
