"""Finds out before step 1 that the fast parts are right on this machine, and that the worst case fits."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

import fest_kernels

from ..errors import RunError, first_line
from ..recipe.schema import ModelSettings, Recipe
from ..records import Prompt, Trace
from . import liger_layers
from .attention import ATTENTION
from .family_check import traits_of
from .head import Head
from .loading import layer_settings
from .packing import micro_batches
from .parts import decoder_layers
from .policy import Policy

Part = Callable[..., Tensor | Sequence[Tensor]]
# Of the whole result's norm. bf16 rounds to about a tenth of its figure; a wrong kernel is near 1.
_TOLERANCE = {torch.float32: 2e-3, torch.bfloat16: 5e-2}
_REAL_TOKENS = 1024
_LENGTHS = ((21, 130), (21, 1), (21, 37), (1, 1), (9, 64))  # of prompts and responses: three share a prompt


def check_fast_parts(model: Any, settings: ModelSettings) -> None:
    """Each part alone, values and gradients, so that a fault has one name and no depth magnifies rounding."""
    for setting, remedy, fast, plain, inputs in _comparisons(model, settings):
        cure = f'set {setting} = "{remedy}" to turn it off'
        chosen = getattr(settings, setting.removeprefix("model."))
        name = f'{setting} = "{chosen}"'
        expected = _values_and_gradients(plain, inputs)
        try:
            actual = _values_and_gradients(fast, inputs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise RunError(f"{name} fails on this machine ({first_line(error)}): {cure}") from None
        for ours, theirs in zip(actual, expected, strict=True):
            difference = float((ours.float() - theirs.float()).norm() / theirs.float().norm())
            if not difference <= _TOLERANCE[model.dtype]:
                raise RunError(f"{name} differs from plain torch by {difference:.1%} on this machine: {cure}")


def run_worst_case(policy: Policy, recipe: Recipe) -> int:
    """Forward and backward, changing no weight. Returns how many tokens that was.

    It is the fullest micro-batch that the recipe's limits allow, with one sequence of the greatest length.
    """
    rollout, response = recipe.rollout, [0] * recipe.rollout.max_tokens
    most = max(rollout.prompts, rollout.demo_prompts) * rollout.group_size
    traces = [Trace([0] * recipe.data.max_prompt_tokens, response)]
    while len(traces) < most and (room := policy.micro_batch_tokens - sum(map(len, traces))) > 0:
        traces.append(Trace([0], response[:room]))
    policy.optimizer.zero_gradient()
    policy.score_reference(traces[:1] if policy.has_reference else [])
    policy.token_gradient(traces, lambda _, logprobs, entropy: (logprobs + entropy).sum())
    policy.optimizer.drop_gradient()
    return sum(map(len, traces))


def check_grad_vocab(policy: Policy, prompts: Sequence[Prompt]) -> str:
    """Beside the exact path, on the model's own hidden states for these demos, or else these prompts."""
    traces = [x.demo or Trace(x.ids[:1], x.ids[1:] or x.ids) for x in prompts]
    left_out, errors = policy.shrinking_to_fit(partial(policy.inspect_head, traces, _errors_of_grad_vocab))
    off = " and ".join(
        f"{error:.2%} for the {part}" for part, error in zip(("hidden states", "head"), errors, strict=False)
    )
    found = (
        f"model.grad_vocab leaves out {left_out:.2%} of the first prompts' gradient, which is off by {off}"
    )
    # Where much is left out, the share widens. An error that this does not explain is a kernel's fault.
    if not all(error <= max(_TOLERANCE[torch.bfloat16], 10 * left_out) for error in errors):
        raise RunError(f"{found}: set model.grad_vocab = 1 to turn it off")
    return found


@torch.enable_grad()
def _errors_of_grad_vocab(head: Head) -> tuple[float, list[float]]:
    hidden = head.hidden[:_REAL_TOKENS].detach().requires_grad_()
    weight = head.weight.detach().requires_grad_(head.weight.requires_grad)
    inputs = hidden, weight, head.targets[:_REAL_TOKENS], None, hidden.new_ones(len(hidden))
    gradients = []
    for share in (1.0, head.grad_vocab.share):
        out = fest_kernels.grpo_loss(*inputs, grad_vocab=share, **head.options)
        gradients.append(torch.autograd.grad(out.loss, [x for x in (hidden, weight) if x.requires_grad]))
    each = zip(*gradients, strict=True)
    return float(out.left_out), [float(ours.sub_(exact).norm() / exact.norm()) for exact, ours in each]


def _comparisons(model: Any, settings: ModelSettings) -> Iterator[tuple[str, str, Part, Part, list[Tensor]]]:
    traces = [Trace([0] * prompt, [0] * response) for prompt, response in _LENGTHS]
    (batch,) = micro_batches(traces, sum(map(len, traces)), model.device)
    config, traits, tokens = model.config, traits_of(model.config), len(batch.input_ids)
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(model.device, model.dtype)

    def heads(size: int) -> list[Tensor]:
        count = (layer_settings(config, "num_attention_heads") or [1])[0]
        keys = (layer_settings(config, "num_key_value_heads") or [count])[0]
        return [random(tokens, each, size) for each in (count, keys, keys)]

    vocabulary, width = (head := model.get_output_embeddings()).out_features, head.in_features
    hidden = random(tokens, width)

    fast: Part
    plain: Part
    if settings.kernels == "triton":
        # Not a whole number of tiles, and small enough for full logits in fp32.
        weight = random(min(vocabulary, 5000), width) * 2 / width**0.5
        targets = torch.randint(len(weight), (tokens,), generator=generator).to(model.device)
        losses = partial(
            _losses, targets, random(tokens).float(), batch.input_bounds.tolist(), softcap=traits.softcap
        )
        fast, plain = partial(losses, fest_kernels, backend="triton"), partial(losses, fest_kernels.reference)
        yield "model.kernels", "torch", fast, _in_fp32(plain), [hidden, weight]
    if settings.attention != "sdpa":
        for (size, _), window in product(sorted(traits.head_sizes), [None, 40][: 1 + traits.windowed]):
            fast, plain = (
                partial(ATTENTION[name], batch, scale=size**-0.5, window=window)
                for name in (settings.attention, "sdpa")
            )
            yield "model.attention", "sdpa", fast, _in_fp32(plain), heads(size)
    if settings.layers == "liger":
        parts = liger_layers.liger_parts(decoder_layers(model)[0])
        for fused, module in {fused: module for module, fused in parts}.items():
            plain, size = partial(type(module).forward, module), next(module.parameters()).shape[-1]
            yield "model.layers", "torch", partial(fused, module), plain, [random(1, tokens, size)]
        # Past the hook that picks Liger.
        cos, sin = model.get_decoder().rotary_emb.forward(hidden, batch.positions[None])
        plain = partial(liger_layers.plain_rope(model), cos=cos, sin=sin)
        turned = [x[None].transpose(1, 2) for x in heads(cos.shape[-1])[:2]]
        yield "model.layers", "torch", partial(liger_layers.rope, cos=cos, sin=sin), plain, turned


def _losses(
    targets: Tensor,
    values: Tensor,
    bounds: list[int],
    module: Any,
    hidden: Tensor,
    weight: Tensor,
    **keywords: Any,
) -> list[Tensor]:
    out = module.grpo_loss(hidden, weight, targets, None, values.abs(), entropy_scale=0.3, **keywords)

    def of_sequences(logprobs: Tensor, entropy: Tensor, sequences: range) -> Tensor:
        return (
            logprobs * values[bounds[sequences.start] : bounds[sequences.stop]].abs()
        ).sum() - 0.3 * entropy.sum()

    whole = module.sequence_loss(hidden, weight, targets, bounds, of_sequences, **keywords)
    return [out.loss, whole.loss, *module.token_logprobs(hidden, weight, targets, **keywords)]


def _in_fp32(part: Part) -> Part:
    return lambda *inputs: part(*(x.float() for x in inputs))


def _values_and_gradients(part: Part, inputs: list[Tensor]) -> list[Tensor]:
    leaves = [x.clone().requires_grad_() for x in inputs]
    result = part(*(x.clone() for x in leaves))  # Liger's RoPE works in place
    outputs = [result] if isinstance(result, Tensor) else list(result)
    values, generator = [x.detach().clone() for x in outputs], torch.Generator().manual_seed(1)
    upstream = [torch.randn(x.shape, generator=generator).to(x) for x in outputs]
    return [*values, *torch.autograd.grad(outputs, leaves, upstream)]
