"""Finds the fastest way to run a model that has exactly the gradient of its own forward pass.

No family is listed. A miniature of the model runs on the CPU, from a fixed seed, so the answer needs no
weights and is the same on every rank and in `fest-fast plan`.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..errors import explaining, first_line
from ..recipe.schema import ModelSettings
from ..records import Trace
from .attention import NotPackable
from .fused_model import FusedModel
from .head import Head
from .liger_layers import suits_liger
from .miniature import NoMiniature, differs, once_for_each_architecture, own_logits, working_miniature
from .packing import micro_batches
from .padded_attention import padded_attention
from .parts import decoder_layers, forward_replaced
from .traits import Traits

_TRACES = (
    Trace([3, 4, 5], [6, 7, 8, 9, 10, 11, 12]),
    Trace([3, 4, 5], [13, 14, 5]),
    Trace([15, 16], [17, 3, 9, 8, 7]),
)


class _Inexact(Exception):
    """With the cause."""


@once_for_each_architecture
def traits_of(config: Any) -> Traits:
    """Refuses, with the cause, a model that cannot be trained exactly."""
    refusal = f"model.path: this {config.model_type} model cannot be trained"
    with explaining(refusal, _Inexact, NoMiniature), torch.enable_grad():
        return _check(config)


def _check(config: Any) -> Traits:
    model, expected = working_miniature(config, _own_results)
    unused = _unused_modules(model)
    _require_causal(model)
    scale, softcap = _after_the_head(model)
    router_coef, expected_of_router = _own_router_loss(model)
    traits = Traits(logit_scale=scale, softcap=softcap, unused=unused, router_coef=router_coef)
    cause = why_padded = ""
    for attention in ("packed", "sdpa", "eager") if model._supports_sdpa else ("packed", "eager"):
        trial = replace(traits, attention=attention, why_padded=why_padded)
        try:
            trial = _verified(model, trial, expected, expected_of_router)
        except (_Inexact, NotPackable) as error:
            cause = str(error)
        except Exception as error:  # of the model's own code, given what it does not expect
            cause = f"its forward pass fails that way ({first_line(error)})"
        else:
            return replace(trial, liger=not trial.padded and suits_liger(model))
        why_padded = why_padded or cause
    raise _Inexact(f"even with sequences side by side and its own attention, {cause}")


def _own_results(model: Any) -> list[Tensor]:
    """What its own forward pass makes of each trace alone: the log-probs and their gradient."""
    return _with_gradient(model, torch.cat([_own_logprobs(model, trace) for trace in _TRACES]))


def _own_router_loss(model: Any) -> tuple[float, list[Tensor]]:
    """Its weight in the model's own loss, and what it adds to that over the traces, with the gradient."""
    inputs = [torch.tensor([trace.prompt + trace.response[:-1]]) for trace in _TRACES]
    if not getattr(getattr(model(input_ids=inputs[0], use_cache=False), "aux_loss", None), "grad_fn", None):
        return 0.0, []
    outputs = [model(input_ids=ids, labels=ids, use_cache=False) for ids in inputs]
    (slope,) = torch.autograd.grad(outputs[0].loss, outputs[0].aux_loss, materialize_grads=True)
    return float(f"{slope:.7g}"), _with_gradient(model, slope * sum(output.aux_loss for output in outputs))


def _own_logprobs(model: Any, trace: Trace) -> Tensor:
    logits = own_logits(model, trace.prompt + trace.response[:-1])[-len(trace.response) :]
    return logits.log_softmax(-1)[range(len(logits)), trace.response]


def _with_gradient(model: Any, values: Tensor) -> list[Tensor]:
    model.zero_grad()
    values.sum().backward()
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in model.parameters()]
    return [values.detach(), torch.nn.utils.parameters_to_vector(gradients)]


def _unused_modules(model: Any) -> tuple[str, ...]:
    """After a backward pass. Inside a layer, an expert may be idle on a few tokens alone."""
    layers, found = decoder_layers(model), []
    pending = list(model.named_children())
    for name, module in pending:
        weights = list(module.parameters())
        if weights and all(weight.grad is None for weight in weights):
            found.append(name)
        elif module not in layers:
            pending += [(f"{name}.{inner}", child) for inner, child in module.named_children()]
    return tuple(found)


@torch.no_grad()
def _require_causal(model: Any) -> None:
    if differs(*(own_logits(model, [3, 4, 5, *rest])[:3] for rest in ([6, 7], [8, 9]))):
        raise _Inexact("it is not a causal decoder, since a token sees those after it")


@torch.no_grad()
def _after_the_head(model: Any) -> tuple[float, float | None]:
    """The scale and the cap, read from the logits for a tiny and a huge output of the head."""
    if not isinstance(head := model.get_output_embeddings(), torch.nn.Linear):
        raise _Inexact("its logits do not come from one linear head")

    def logit_for(z: float) -> float:
        with forward_replaced(head, lambda x: x.new_full((*x.shape[:-1], head.out_features), z)):
            return float(own_logits(model, [3, 4]).flatten()[0])

    scale, most = logit_for(2**-20) * 2**20, logit_for(2**40)
    if not scale > 0:
        raise _Inexact("its logits are not its head's output, scaled and capped")
    return float(f"{scale:.7g}"), most if most < scale * 2**39 else None


def _verified(model: Any, traits: Traits, expected: list[Tensor], expected_of_router: list[Tensor]) -> Traits:
    """One micro-batch, with every layer recomputed. Notes what packed attention is asked for."""
    sizes, windows = set(), set()

    def noting(batch: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: Any) -> Tensor:
        sizes.add((key.shape[-1], value.shape[-1]))
        windows.add(window)
        return padded_attention(batch, query, key, value, scale, window)

    fused = FusedModel(model, ModelSettings(attention="sdpa", layers="torch"), 1.0, traits)
    fused.attention = noting
    (batch,) = micro_batches(_TRACES, 100, torch.device("cpu"), padded=traits.padded)
    logprobs, gradient = _with_gradient(model, fused(batch, _plain_logprobs, 0))
    if not traits.padded and not sizes:
        raise _Inexact("it has no attention that transformers lets us replace")
    if differs(logprobs, expected[0]) or differs(gradient, expected[1]):
        raise _Inexact(
            "its results differ from those of each sequence alone"
            + " (by a state, a mask or positions of its own)" * (not traits.padded)
        )
    if traits.router_coef:
        alone = fused(batch, lambda head: 0 * head.hidden.sum(), 0, torch.ones(len(_TRACES)))
        if any(map(differs, _with_gradient(model, alone), expected_of_router)):
            raise _Inexact(
                "its router's auxiliary loss is not the usual one: "
                "set output_router_logits to false in its config.json to train without it"
            )
    return replace(traits, head_sizes=frozenset(sizes), windowed=any(windows))


def _plain_logprobs(head: Head) -> Tensor:
    logits = torch.nn.functional.linear(head.hidden, head.weight, head.options["bias"])
    if cap := head.options["softcap"]:
        logits = cap * (logits / cap).tanh()
    return (logits / head.options["temperature"]).log_softmax(-1)[range(len(logits)), head.targets]
