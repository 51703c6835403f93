"""Refuses bad arguments by name. Checks of a GPU tensor's values assert on the device, and never wait."""

import math
import operator
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ._records import IGNORE_INDEX

_FLOATS = (torch.bfloat16, torch.float16, torch.float32)
_BOUNDS = "cu_seqlens must start at 0, never fall, and end at T = {}"


def check_head(hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> None:
    for name, tensor in (("hidden", hidden), ("weight", weight), ("bias", bias)):
        if tensor is not None:
            _check_local(name, tensor, hidden)
            if tensor.dtype not in _FLOATS:
                raise TypeError(f"{name} must be bfloat16, float16 or float32, not {tensor.dtype}")
    if hidden.dim() != 2 or weight.dim() != 2 or hidden.shape[1] != weight.shape[1] or not weight.numel():
        raise ValueError(
            f"hidden must be [T, H] and weight [V, H], with V and H above 0; "
            f"got {list(hidden.shape)} and {list(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(
            f"bias must be [{weight.shape[0]}], one value a row of weight, not {list(bias.shape)}"
        )
    check_per_token("targets", targets, hidden)
    if targets.dtype != torch.int64:
        raise TypeError(f"targets must be int64, not {targets.dtype}")


def check_per_token(name: str, values: Tensor, hidden: Tensor) -> None:
    _check_local(name, values, hidden)
    if values.shape != hidden.shape[:1]:
        raise ValueError(f"{name} must be [{hidden.shape[0]}], one value a token, not {list(values.shape)}")


def check_positive(name: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be finite and above 0, not {value}")


def check_cu_seqlens(cu_seqlens: Tensor, hidden: Tensor) -> None:
    _check_local("cu_seqlens", cu_seqlens, hidden)
    if cu_seqlens.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"cu_seqlens must be int32 or int64, not {cu_seqlens.dtype}")
    if cu_seqlens.dim() != 1 or not cu_seqlens.shape[0]:
        raise ValueError(f"cu_seqlens must be [S + 1], not {list(cu_seqlens.shape)}")


def host_bounds(cu_seqlens: Sequence[int] | Tensor, tokens: int) -> list[int]:
    if isinstance(cu_seqlens, Tensor):
        if not cu_seqlens.is_cpu:
            raise ValueError(
                f"cu_seqlens is on {cu_seqlens.device}, and reading it would make the host wait: "
                "pass a list, or a tensor on the CPU"
            )
        cu_seqlens = cu_seqlens.tolist()
    try:
        bounds = [operator.index(bound) for bound in cu_seqlens]
    except TypeError:
        raise TypeError("cu_seqlens must be [S + 1] integers, in a list or a tensor on the CPU") from None
    if not bounds or bounds[0] != 0 or bounds[-1] != tokens or any(a > b for a, b in pairwise(bounds)):
        raise ValueError(_BOUNDS.format(tokens))
    return bounds


def checked_term(term: object, logprobs: Tensor) -> Tensor:
    if isinstance(term, int | float) and term == 0:  # Python's sum of no terms
        return logprobs.new_zeros(())
    if not isinstance(term, Tensor):
        raise TypeError(f"loss must return a scalar tensor, not {type(term).__name__}")
    if term.dim():
        raise ValueError(f"loss must return a scalar, not a tensor of shape {list(term.shape)}: sum it")
    return term


def check_weight_grad(weight_grad: Tensor, weight: Tensor) -> None:
    _check_local("weight_grad", weight_grad, weight)
    if weight_grad.dtype != torch.float32:
        raise TypeError(f"weight_grad must be float32, not {weight_grad.dtype}")
    if weight_grad.shape != weight.shape:
        raise ValueError(f"weight_grad must be {list(weight.shape)}, not {list(weight_grad.shape)}")
    if weight_grad.requires_grad or not weight_grad.is_contiguous():
        raise ValueError("weight_grad is summed in place: it must be contiguous, and not require grad")


def check_left_out(left_out: Tensor, hidden: Tensor) -> None:
    _check_local("left_out", left_out, hidden)
    if left_out.dim() or not left_out.is_floating_point() or left_out.requires_grad:
        raise ValueError("left_out is written in place: it must be a floating scalar, and not require grad")


def check_first_run() -> None:
    if torch._C._current_graph_task_id() != -1:
        raise RuntimeError(
            "activation checkpointing would add to weight_grad twice: make this call outside it"
        )


def check_unscaled(of_loss: Tensor) -> None:
    _require(
        of_loss == 1,
        "out.loss was scaled after its gradient had been added to weight_grad: put the factor in the loss",
    )


def check_targets(targets: Tensor, vocab: int) -> None:
    known = ((targets >= 0) & (targets < vocab)) | (targets == IGNORE_INDEX)
    _require(known.all(), f"targets must lie in [0, {vocab}) or be {IGNORE_INDEX}")


def check_boundaries(cu_seqlens: Tensor, tokens: int) -> None:
    sound = (cu_seqlens[0] == 0) & (cu_seqlens[-1] == tokens) & (cu_seqlens.diff() >= 0).all()
    _require(sound, _BOUNDS.format(tokens))


def _require(holds: Tensor, message: str) -> None:
    if not holds.is_cpu:
        torch._assert_async(holds, message)
    elif not holds:
        raise ValueError(message)


def _check_local(name: str, tensor: Tensor, hidden: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if hasattr(tensor, "full_tensor"):
        raise TypeError(f"{name} is a DTensor, and the kernels need all of it: pass {name}.full_tensor()")
    if tensor.device != hidden.device:
        raise ValueError(f"{name} is on {tensor.device}, but hidden is on {hidden.device}")
