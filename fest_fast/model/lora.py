"""LoRA, through peft: adapters on the decoder's linear layers, and everything else frozen."""

import copy
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ..errors import InputError
from ..recipe.schema import ModelSettings
from ..redaction import hub_name
from .loading import random_model
from .miniature import once_for_each_architecture, own_logits, working_miniature
from .parts import decoder_layers, forward_replaced

_ADAPTER = "default"  # peft's name for the only one
_ALL = "all-linear"
_SLICE = 2**24  # values that are rounded at once


def layers_to_adapt(model: Any, targets: Sequence[str]) -> list[str]:
    """Those of the targets, or by default of all layers, that can train an adapter."""
    faults = _faults_in(model.config)
    if not (sound := [name for name in linear_layers(model) if _alike(name) not in faults]):
        raise InputError("model.lora_rank: none of the decoder's layers can train an adapter")
    return [name for name in sound if is_target(name, targets)]


def require_targets(config: Any, targets: Sequence[str]) -> None:
    """Each must name a layer that can train an adapter."""
    linear, faults = linear_layers(random_model(config, "meta")), _faults_in(config)
    known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in linear if _alike(name) not in faults))
    for target in targets:
        if not (named := [_alike(name) for name in linear if is_target(name, [target])]):
            raise InputError(f"model.lora_targets: {target} is none of the decoder's linear layers ({known})")
        if target != _ALL and faults.keys() >= set(named):
            cause = f"cannot be adapted, since {faults[named[0]]}"
            raise InputError(f"model.lora_targets: {target} {cause}: choose among {known}")


def add_adapters(model: Any, layers: list[str], settings: ModelSettings, seed: int) -> None:
    """In place. The model computes what it did, and every rank draws the same adapters."""
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,  # type: ignore[arg-type]
        target_modules=layers,  # whole names: peft would take short ones to mean fused experts too
        base_model_name_or_path=hub_name(settings.path),
        task_type="CAUSAL_LM",
    )
    with torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # that it has set this for GPT-2's layers
        torch.default_generator.manual_seed(seed % 2**64)
        inject_adapter_in_model(config, model, _ADAPTER)
    if strange := adapted_layers(model).keys() ^ set(layers):
        raise InputError(
            f"peft adapts other layers than it is asked to, such as {min(strange)}: set model.lora_targets"
        )
    config.target_modules = layers  # which peft has shortened
    for layer in adapted_layers(model).values():
        if type(layer.base_layer) is torch.nn.Linear:
            layer.__class__ = _fused(layer.__class__)
    model.eval()


@cache
def _fused(kind: type) -> type:
    """A class, since torch would compile again for each layer that had a `forward` of its own."""
    return type(kind.__name__, (kind,), {"forward": _fused_forward})


def _fused_forward(layer: Any, inputs: Tensor) -> Tensor:
    """The second product scales itself and adds to the output. In peft, each takes a pass over that."""
    if layer.disable_adapters:
        return layer.base_layer(inputs)
    output = layer.base_layer(inputs.flatten(0, -2))  # not a view, which autograd would copy
    down, up = layer.lora_A[_ADAPTER](inputs).flatten(0, -2), layer.lora_B[_ADAPTER].weight
    return output.addmm_(down, up.T, alpha=layer.scaling[_ADAPTER]).unflatten(0, inputs.shape[:-1])


@once_for_each_architecture
def _faults_in(config: Any) -> dict[str, str]:
    return working_miniature(config, _faults_of_adapters)[1]


@torch.enable_grad()
def _faults_of_adapters(model: Any) -> dict[str, str]:
    """Of a miniature's layers. An adapter acts only when its layer is called, so each call goes to a twin."""
    layers = linear_layers(model)
    twins = copy.deepcopy(layers)
    with ExitStack() as stack:
        for name, layer in layers.items():
            stack.enter_context(forward_replaced(layer, twins[name].forward))
        own_logits(model, list(range(3, 20))).sum().backward()
    called = {_alike(name) for name, twin in twins.items() if twin.weight.grad is not None}
    faults = {
        _alike(name): "the model does not go through that layer, so its adapter would get no gradient"
        for name, layer in layers.items()
        if layer.weight.grad is not None or _alike(name) not in called
    }
    for kind, name in {name.rpartition(".")[2]: name for name in layers}.items():
        try:
            add_adapters(random_model(model.config, "meta"), [name], ModelSettings(lora_rank=1), 0)
        except ValueError:
            faults |= {_alike(x): "peft refuses it" for x in layers if is_target(x, [kind])}
    return faults


def _alike(name: str) -> str:
    """A layer's experts share one name: a miniature has few, and some are idle on a few tokens."""
    return re.sub(r"(experts\.\D*)\d+", r"\1", name)


def linear_layers(model: Any) -> dict[str, Any]:
    inside = {module for layer in decoder_layers(model) for module in layer.modules()}
    kinds = {
        name: x
        for name, x in model.named_modules()
        if x in inside and isinstance(x, torch.nn.Linear | Conv1D)
    }
    # A subclass by another name, such as a router, computes something else.
    return {name: x for name, x in kinds.items() if type(x).__name__.endswith(("Linear", "Conv1D"))}


def is_target(name: str, targets: Sequence[str]) -> bool:
    return not targets or any(target == _ALL or name.endswith(f".{target}") for target in targets)


def adapted_layers(model: Any) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if hasattr(module, "lora_A")}


@contextmanager
def adapters_off(model: Any) -> Iterator[None]:
    """peft's own switch also freezes them, which FSDP2 would remember."""
    layers = adapted_layers(model).values()
    try:
        for layer in layers:
            layer._disable_adapters = True
        yield
    finally:
        for layer in layers:
            layer._disable_adapters = False


def merged(model: Any, whole: Callable[[str], Tensor]) -> Iterator[tuple[str, Tensor, bool]]:
    """The plain model's parameters, and whether each had an adapter, in which case it is fp32."""
    layers = adapted_layers(model)
    for name, _ in model.named_parameters():
        path, _, last = name.partition(".base_layer.")
        if ".lora_A." in name or ".lora_B." in name:
            continue
        if last != "weight":
            yield name.replace(".base_layer.", "."), whole(name), False
            continue
        down, up = (whole(f"{path}.lora_{part}.{_ADAPTER}.weight").float() for part in "AB")
        factors = (down.T, up.T) if layers[path].fan_in_fan_out else (up, down)
        scale = layers[path].scaling[_ADAPTER]
        yield f"{path}.weight", torch.addmm(whole(name).float(), *factors, alpha=scale), True


def rounded_at_random(weight: Tensor, generator: torch.Generator) -> Tensor:
    """To bf16, and right on average. It overwrites `weight`.

    The frozen weights are bf16 values, so rounding to the nearest would drop every change under half a step.
    """
    for bits in weight.view(-1).view(torch.int32).split(_SLICE):
        bits += torch.randint(2**16, bits.shape, generator=generator, dtype=torch.int32, device=bits.device)
        bits &= -(2**16)
    return weight.bfloat16()


def save_adapter(model: Any, masters: dict[str, Tensor], folder: Path) -> None:
    """For `peft.PeftModel.from_pretrained`."""
    model.peft_config[_ADAPTER].save_pretrained(folder)
    tensors = {f"base_model.model.{name.replace(f'.{_ADAPTER}.', '.')}": x for name, x in masters.items()}
    save_file(tensors, folder / "adapter_model.safetensors")
