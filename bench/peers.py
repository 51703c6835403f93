"""Other ways from hidden states to log-probs, each behind one signature. Each is imported when called."""

import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec, module_from_spec
from typing import NamedTuple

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


def _trl(hidden: Tensor, weight: Tensor, targets: Tensor, entropy: bool) -> Scores:
    from trl.kernels import ChunkedLogProbFunction
    from trl.trainer.utils import _CHUNKED_LOGPROB_CHUNK_SIZE as chunk

    outputs = ("entropy",) if entropy else ()
    return ChunkedLogProbFunction.apply(hidden, weight, None, targets, 1.0, chunk, None, 1.0, outputs)[:2]


def _cut_cross_entropy(hidden: Tensor, weight: Tensor, targets: Tensor, entropy: bool) -> Scores:
    from cut_cross_entropy import linear_cross_entropy

    _require_gpu(hidden)
    return -linear_cross_entropy(hidden, weight, targets, reduction="none", filter_eps=None), None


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


def liger_grpo_loss(
    hidden: Tensor, weight: Tensor, targets: Tensor, old: Tensor, advantages: Tensor
) -> Tensor:
    """The mean over [S, L] tokens, with one advantage a sequence and no entropy."""
    from liger_kernel.chunked_loss import LigerFusedLinearGRPOLoss

    loss = LigerFusedLinearGRPOLoss(
        beta=0.0,
        use_ref_model=False,
        epsilon_high=0.3,
        loss_type="dr_grpo",
        max_completion_length=old.shape[1],
    )
    return loss(hidden, weight, targets, torch.ones_like(old), advantages, old_per_token_logps=old)[0]


def _require_gpu(hidden: Tensor) -> None:
    if not hidden.is_cuda:
        raise RuntimeError("its kernels need a GPU")


PEERS = {
    "torch": Peer(_plain),
    "torch.compile": Peer(lambda *inputs: _compiled_plain()(*inputs)),
    "torch chunked": Peer(_torch_chunked, gives_entropy=False),
    "Liger": Peer(_liger),
    "TRL": Peer(_trl),
    "cut-cross-entropy": Peer(_cut_cross_entropy, gives_entropy=False),
    "verl": Peer(_verl),
}
