"""Makes a model's folder from a run's checkpoint, or from a model that the run has saved."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, explaining
from ..model.loading import load_as_stored, load_config, load_tokenizer
from ..model.lora import add_adapters, linear_layers
from ..model.weights import Weights, empty_copy
from ..recipe.schema import ModelSettings
from . import checkpoint_files as files
from .base import base_of, open_codec
from .fingerprint import Fingerprint, config_record, require_same_model
from .migrations import copy_adapter
from .snapshot import Snapshot

_READS = 8  # each maps a part of the files, which counts as memory until it ends


def model_settings(snapshot: Snapshot, base: str | None = None) -> ModelSettings:
    """Of the folder that has the snapshot's config and tokenizer. `base` is where model.path has moved to."""
    settings = snapshot.recipe().model
    if not snapshot.is_checkpoint:
        return ModelSettings(str(snapshot.path))
    need = "a checkpoint needs the model that its run began with, and --model.path says where that is now"
    with explaining(need, InputError):
        load_config(ModelSettings(path := base or settings.path))
    return replace(settings, path=base_of(snapshot.run, path))


def write_model(snapshot: Snapshot, folder: Path, dtype: torch.dtype, base: str | None = None) -> None:
    if snapshot.is_checkpoint:
        _write_checkpoint(snapshot, folder, dtype, base)
        return
    write_converted(str(snapshot.path), folder, dtype, bool(snapshot.recipe().model.lora_rank))
    if (adapter := snapshot.path / "adapter").is_dir():
        copy_adapter(adapter, folder / "adapter")


def write_converted(path: str, folder: Path, dtype: torch.dtype, has_adapters: bool = True) -> None:
    """A model's folder, or a peft adapter with its base, as one plain model."""
    config = load_config(ModelSettings(path))
    model, tokenizer = load_as_stored(path, config), load_tokenizer(path, config)
    weights = Weights(model, dtype, torch.device("cpu"), plain=empty_copy(model))
    weights.save(folder, *tokenizer, dtype, rounds_at_random=has_adapters)


def _write_checkpoint(snapshot: Snapshot, folder: Path, dtype: torch.dtype, base: str | None) -> None:
    settings, recipe = model_settings(snapshot, base), snapshot.recipe()
    config = load_config(settings)
    fingerprint: Fingerprint = {"config": config_record(config)}
    codec = open_codec(settings.path, config, recipe, template_of=snapshot.run)
    settings = replace(settings, path=base or recipe.model.path)
    plain = empty_copy(model := load_as_stored(settings.path, config))
    with snapshot.verified() as held:
        trained = {name[7:] for name in files.tensor_names(held) if name.startswith("weight/")}
        if frozen := [x for name, x in model.named_parameters() if name not in trained]:
            fingerprint["model"] = files.weights_checksum(dict(model.named_parameters()))
        require_same_model(snapshot.path, files.read_manifest(held), fingerprint)
        for weight in frozen:  # as the run had them
            weight.data = weight.data.to(getattr(torch, settings.dtype))
        if settings.lora_rank:
            adapted = {name.partition(".lora_")[0] for name in trained}
            add_adapters(model, [x for x in linear_layers(model) if x in adapted], settings, recipe.seed)
        if strange := trained - dict(model.named_parameters()).keys():
            raise InputError(f"{snapshot.path} has {min(strange)}, which {settings.path} lacks")
        with snapshot.explaining_damage():
            masters = _read(held, model, sorted(trained), torch.float32 if settings.lora_rank else dtype)
    weights = Weights(model, dtype, torch.device("cpu"), masters=masters, plain=plain)
    weights.save(folder, codec.tokenizer, codec.stop_ids, dtype, rounds_at_random=bool(settings.lora_rank))


def _read(folder: Path, model: Any, names: list[str], dtype: torch.dtype) -> dict[str, Tensor]:
    """In place of the model's own."""
    masters = {}
    for name in names:
        parameter = model.get_parameter(name)
        parameter.data = masters[name] = torch.empty(parameter.shape, dtype=dtype)
    for first in range(_READS):
        files.read_tensors(folder, {f"weight/{name}": masters[name] for name in names[first::_READS]})
    return masters
