"""Three products with the vocabulary, as chunks end where sequences do. What does not fit takes a fourth."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ._autograd import loss_output
from ._backend import Backend, Pass
from ._call import checked_operands, checked_settings, on_backend, wanted_gradients
from ._callers_loss import CallersLoss
from ._checks import check_first_run, check_targets, host_bounds
from ._chunks import even_chunks, sequence_runs
from ._gradients import Gradients
from ._hot_columns import gradient_sums
from ._records import Head, LossOutput, Scores, SequenceLoss, Upstream
from ._token_logprobs import score_chunks


@torch._disable_dynamo  # it calls the caller's Python, so `torch.compile` steps around it
def sequence_loss(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    cu_seqlens: Sequence[int] | Tensor,
    loss: SequenceLoss,
    *,
    bias: Tensor | None = None,
    softcap: float | None = None,
    temperature: float = 1.0,
    backend: str = "auto",
    workspace_bytes: int | None = None,
    weight_grad: Tensor | None = None,
    grad_vocab: float = 1.0,
) -> LossOutput:
    """The sum of `loss(logprobs, entropy, sequences)` over runs of whole sequences, in three products.

    `cu_seqlens` is [S + 1], from 0 to T, on the host. `sequences` is a range, and the two fp32 tensors hold
    just its tokens. Each sequence is in exactly one call, in ascending order. `loss` runs without autocast,
    and must return a scalar that is a sum of one term a sequence.

    The gradient is made during this call, so call it under `torch.no_grad()` if you want none. With
    `weight_grad`, fp32 and [V, H], the weight's is added to it in place, and autograd gives `weight` none.
    `out.loss` may then not be scaled.
    """
    hidden, weight = checked_operands(hidden, weight, bias, targets)
    *of_the_head, limit, name = checked_settings(
        hidden, softcap, temperature, grad_vocab, workspace_bytes, backend
    )
    bounds = host_bounds(cu_seqlens, hidden.shape[0])
    if not callable(loss):
        raise TypeError(
            f"loss must be a function of (logprobs, entropy, sequences), not {type(loss).__name__}"
        )
    wanted, weight_grad = wanted_gradients(hidden, weight, bias, weight_grad)
    check_targets(targets := targets.contiguous(), len(weight))
    if weight_grad is not None:
        check_first_run()
    terms = CallersLoss(loss, hidden)
    with on_backend(name, Head(weight, bias, *of_the_head), hidden) as operands:  # type: ignore[arg-type]
        if any(wanted) or weight_grad is not None:
            scores, gradients = sequence_chunks(
                *operands, targets, bounds, terms.derivative, wanted, weight_grad, limit
            )
        else:
            scores, gradients = (
                score_chunks(*operands, targets, limit),
                Gradients.empty(hidden, weight, wanted),
            )
            if len(bounds) > 1:
                terms.add(scores, range(len(bounds) - 1))
    results = terms.total, scores.logprobs, scores.entropy, *gradients
    return loss_output(results, hidden, weight, bias, wanted, weight_grad, grad_vocab)


def sequence_chunks(
    backend: type[Backend],
    head: Head,
    hidden: Tensor,
    targets: Tensor,
    bounds: Sequence[int],
    derivative: Callable[[Scores, range], Upstream],
    wanted: Sequence[bool],
    weight_grad: Tensor | None,
    limit: int | None,
) -> tuple[Scores, Gradients]:
    scores = Scores.empty(hidden)
    longest = max((stop - start for start, stop in pairwise(bounds)), default=0)
    worker = backend(head, len(hidden), Pass.KEEP, limit, longest)
    with gradient_sums(worker, hidden, targets, scores, wanted, weight_grad) as sums:
        for run in sequence_runs(bounds, worker.rows):
            start, stop = bounds[run.start], bounds[run.stop]
            first_kept = max(start, stop - worker.rows)
            unkept = even_chunks(start, first_kept, worker.rows)
            kept = even_chunks(first_kept, stop, worker.rows)  # one chunk, or none if the run is empty
            for kind, chunks in ((Pass.SCORE, unkept), (Pass.KEEP, kept)):
                for rows in chunks:
                    worker.score(hidden[rows], targets[rows], scores.rows(rows), kind)
            upstream = derivative(scores.rows(slice(start, stop)), run).counted(targets[start:stop])
            sums.fit_unit(upstream, start)
            for kind, chunks in ((Pass.KEEP, kept), (Pass.RECOMPUTE, unkept)):
                for rows in chunks:
                    sums.add(rows, upstream.rows(slice(rows.start - start, rows.stop - start)), kind)
    return scores, sums.gradients
