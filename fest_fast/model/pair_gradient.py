"""The gradient of a loss on pairs of a demo and a rollout, in the fewest passes.

A rollout's gradient needs its demo's R, and the demo's needs every rollout's. Where they share a micro-batch
the backbone runs once for all of it. Any other demo runs before its rollouts, for R, and again after them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..records import Rollout, Trace
from .head import Head
from .objectives import Report, Scores, policy_loss, ratios_of
from .packing import on_device, size_of
from .policy import Policy


def _nothing(weights: Tensor) -> Tensor:
    return weights.new_zeros(())


@dataclass(frozen=True)
class Pairs:
    """What the loss is written in. It is asked for one side at a time, with the other side's term at 0."""

    which: Tensor  # their places among all the pairs
    margins: Tensor  # R(demo) - R(rollout), with gradient through the rollout alone
    demo_lengths: Tensor
    policy_loss: Callable[[Tensor], Tensor] = _nothing  # of the rollouts, from one A a pair
    likelihood_loss: Callable[[Tensor], Tensor] = _nothing  # -sum(weight * log p) of the demos


def pair_gradient(
    policy: Policy,
    pairs: Mapping[Trace, Collection[Rollout]],
    loss: Callable[[Pairs], Tensor],
    trained: Collection[Trace],
    entropy_scale: float,
) -> tuple[Tensor, Report]:
    """Of `loss`, a sum of one term a pair, through the demos and rollouts that are `trained`.

    Those rollouts also get the entropy bonus. Returns the margins, in the order of `pairs`, and their report.
    """
    rollouts = [rollout for own in pairs.values() for rollout in own]
    traces, count, device = [*rollouts, *pairs], len(rollouts), policy.device
    integers = partial(on_device, device=device, dtype=int)
    sizes = integers([len(own) for own in pairs.values()])
    demo_of = integers(range(count, len(traces))).repeat_interleave(sizes, output_size=count)
    demo_lengths = integers([demo.token_count for demo, own in pairs.items() for _ in own])
    bundles = _bundles(policy, traces, pairs, trained)
    apart = sorted(set(range(len(traces))).difference(*bundles))

    policy.score_reference(traces)
    report = Report([rollout for rollout in rollouts if rollout in trained], device)
    ratios = torch.zeros(len(traces), device=device)  # each is filled in before it is needed
    ratios[integers(apart)] = policy.logratios([traces[place] for place in apart])

    def of_rollouts(scores: Scores) -> Tensor:
        ratios[scores.which] = scores.ratios.detach()
        margins = ratios[demo_of[scores.which]] - scores.ratios
        of_advantages = partial(policy_loss, scores, settings=policy.loss_settings, report=report)
        return loss(Pairs(scores.which, margins, demo_lengths[scores.which], policy_loss=of_advantages))

    def weights_of(demos: Tensor) -> Tensor:
        """The loss's slope in each demo's -log p."""
        nll = torch.zeros(count, device=device, requires_grad=True)
        every = (torch.arange(count, device=device), ratios[demo_of] - ratios[:count], demo_lengths)
        (slopes,) = torch.autograd.grad(loss(Pairs(*every, likelihood_loss=nll.dot)), nll)
        return torch.segment_reduce(slopes, "sum", lengths=sizes, unsafe=True)[demos - count]

    def of_head(head: Head) -> Tensor:
        split = sum(trace not in pairs for trace in head.traces)  # the rollouts come first
        losses, demos = [], head[split:]
        if demos.traces:
            ratios[demos.which] = ratios_of(demos.traces, demos.logprobs(), device)
        if split:
            losses.append(head[:split].sequence_loss(of_rollouts, entropy_scale, report))
        if demos.traces:
            losses.append(demos.likelihood_loss(weights_of(demos.which)))
        return sum(losses[1:], losses[0])

    policy.backward(traces, of_head, bundles)
    if late := [place for place in apart if traces[place] in trained]:
        policy.likelihood_gradient([traces[place] for place in late], weights_of(integers(late)))
    return ratios[demo_of] - ratios[:count], report


def _bundles(
    policy: Policy,
    traces: Sequence[Trace],
    pairs: Mapping[Trace, Collection[Rollout]],
    trained: Collection[Trace],
) -> list[list[int]]:
    """The places of each demo's trained rollouts, and of the demo if it fits a micro-batch with them."""
    places, bundles = {trace: place for place, trace in enumerate(traces)}, []
    for demo, rollouts in pairs.items():
        bundle: list[Trace] = [rollout for rollout in rollouts if rollout in trained]
        fits = not bundle or size_of([*bundle, demo], policy.fused.traits.padded) <= policy.micro_batch_tokens
        if fits and demo in trained:
            bundle.append(demo)
        if bundle:
            bundles.append([places[trace] for trace in bundle])
    return bundles
