"""Other ways from hidden states to log-probs, and other fused losses. Each is imported when called."""

import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec, module_from_spec
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Scores = tuple[Tensor, Tensor | None]


class Peer(NamedTuple):
    scores: Callable[[Tensor, Tensor, Tensor, bool], Scores]  # hidden, weight, targets, with entropy
    gives_entropy: bool = True


def _plain(hidden: Tensor, weight: Tensor, targets: Tensor, entropy: bool) -> Scores:
    every = F.linear(hidden, weight).log_softmax(-1, dtype=torch.float32)
    return every.gather(1, targets[:, None])[:, 0], -(every.exp() * every).sum(-1) if entropy else None


@cache
def _compiled_plain() -> Callable[..., Scores]:
    return torch.compile(_plain, dynamic=True)


def _torch_chunked(hidden: Tensor, weight: Tensor, targets: Tensor, entropy: bool) -> Scores:
    options = torch.nn.LinearCrossEntropyOptions()
    return -F.linear_cross_entropy(hidden, weight, targets, reduction="none", options=options), None


def _liger(hidden: Tensor, weight: Tensor, targets: Tensor, entropy: bool) -> Scores:
    from liger_kernel.ops import LigerFusedLinearScaledCrossEntropyFunction as Function

    result = Function.apply(hidden, weight, targets, return_entropy=entropy)
    return (-result[0], result[1]) if entropy else (-result, None)


def _ligers_fallback(hidden: Tensor, weight: Tensor, targets: Tensor, entropy: bool) -> Scores:
    from liger_kernel.ops.fused_linear_scaled_cross_entropy import _FusedLinearPPOFallbackFunction as Function

    result = Function.apply(hidden, weight, targets, 1.0, -100, entropy)
    return (-result[0], result[1]) if entropy else (-result, None)


def _trl(hidden: Tensor, weight: Tensor, targets: Tensor, entropy: bool) -> Scores:
    from trl.kernels import ChunkedLogProbFunction
    from trl.trainer.utils import _CHUNKED_LOGPROB_CHUNK_SIZE as chunk

    outputs = ("entropy",) if entropy else ()
    return ChunkedLogProbFunction.apply(hidden, weight, None, targets, 1.0, chunk, None, 1.0, outputs)[:2]


def _cut_cross_entropy(
    hidden: Tensor, weight: Tensor, targets: Tensor, entropy: bool, **options: Any
) -> Scores:
    from cut_cross_entropy import linear_cross_entropy

    _require_gpu(hidden)
    return -linear_cross_entropy(hidden, weight, targets, reduction="none", **options), None


def _verl(hidden: Tensor, weight: Tensor, targets: Tensor, entropy: bool) -> Scores:
    # These two packages' __init__ import Ray and the whole trainer, none of which the kernel uses.
    for package in ("verl", "verl.utils"):
        if package not in sys.modules and (spec := find_spec(package)):
            sys.modules[package] = module_from_spec(spec)
    from verl.utils.kernel.linear_cross_entropy import linear_cross_entropy

    _require_gpu(hidden)
    # Its backward pass refuses the broadcast gradient that a sum would hand it.
    outputs = linear_cross_entropy(hidden, weight, targets, 1.0, "none")
    for output in outputs:
        if output.requires_grad:
            output.register_hook(lambda gradient: None if gradient is None else gradient.contiguous())
    return outputs[0], outputs[1] if entropy else None


def liger_policy_loss(
    hidden: Tensor, weight: Tensor, targets: Tensor, old: Tensor, advantages: Tensor, level: str
) -> Tensor:
    """The mean over S padded sequences of the mean over their tokens. Ratios are of a token or a sequence."""
    from liger_kernel.chunked_loss import LigerFusedLinearGRPOLoss

    loss = LigerFusedLinearGRPOLoss(
        beta=0.0, use_ref_model=False, epsilon_high=0.3, loss_type="grpo", importance_sampling_level=level
    )
    mask = (targets >= 0).float()
    return loss(hidden, weight, targets.clamp(min=0), mask, advantages, old_per_token_logps=old)[0]


def liger_dpo_loss(hidden: Tensor, weight: Tensor, targets: Tensor, beta: float) -> Tensor:
    """The mean over pairs of padded sequences, all the chosen ones first."""
    from liger_kernel.chunked_loss import LigerFusedLinearDPOLoss

    return LigerFusedLinearDPOLoss(beta=beta, use_ref_model=False)(weight, hidden, targets)[0]


def quack_cross_entropy(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    """The mean. It has no per-token form that is fused, so it can do no other task."""
    _require_gpu(hidden)
    from quack.linear_cross_entropy import chunked_linear_cross_entropy

    return chunked_linear_cross_entropy(hidden, weight, targets)


def _require_gpu(hidden: Tensor) -> None:
    if not hidden.is_cuda:
        raise RuntimeError("its kernels need a GPU")


PEERS = {
    "torch": Peer(_plain),
    "torch.compile": Peer(lambda *inputs: _compiled_plain()(*inputs)),
    "torch chunked": Peer(_torch_chunked, gives_entropy=False),
    "Liger": Peer(_liger),
    "TRL": Peer(_trl),
    "cut-cross-entropy": Peer(partial(_cut_cross_entropy, filter_eps=None), gives_entropy=False),
    "verl": Peer(_verl),
}
# Those whose gradient is not meant to be exact. This is Cut Cross-Entropy's default, which skips cold blocks.
INEXACT = {"cut-cross-entropy, filtered": Peer(_cut_cross_entropy, gives_entropy=False)}
# What runs where a peer lacks a package. On Hopper, Liger needs liger-kernel[cutedsl].
FALLBACKS = {"Liger": ("Liger's fallback", Peer(_ligers_fallback))}
