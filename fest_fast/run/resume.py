"""Resuming: the settings that must not change, and the checkpoint that a run goes on from."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from ..errors import InputError, explaining
from ..own_code import portable
from ..recipe.schema import FREE, Recipe
from ..recipe.values import as_toml
from ..records import Saved, Stateful
from . import checkpoint_files as files
from .atomic import discard
from .fingerprint import Fingerprint, movable_keys, require_same_data, require_same_model
from .folder import RunFolder

Reader = Callable[[Path, dict[str, torch.Tensor]], None]


def newest_manifest(folder: RunFolder) -> dict[str, Any]:
    """Of the newest checkpoint whose own is whole. Empty if there is none."""
    for step in reversed(folder.saved_steps()):
        with suppress(files.Damaged):
            return files.read_manifest(folder.checkpoint(step))
    return {}


def require_same_run(recipe: Recipe) -> None:
    """A run with no step may change freely."""
    if not (run := RunFolder(recipe.out)).has_begun():
        return
    now, kind = recipe.values(), "a finished" if run.final.exists() else "an unfinished"
    free = FREE.union(movable_keys(newest_manifest(run)))
    # A key that came after the run began had its default's effect.
    defaults = {key: value for key, value in Recipe().values().items() if value != "auto"}
    for key, before in (defaults | run.settings()).items():
        if key not in free and not _is_unchanged(key, before, now.get(key)):
            raise InputError(
                f"{run.path} holds {kind} run with {key} = {as_toml(before)}, not "
                f"{as_toml(now.get(key))}: restore that to resume it, or pass another --out"
            )


def _is_unchanged(key: str, before: Any, now: Any) -> bool:
    if key == "model.path":
        return os.path.realpath(before) == os.path.realpath(now)
    if key == "reward.function":
        return portable(before) == portable(now)
    if key in ("start_from", "data.template") and os.path.isabs(before) and not os.path.exists(before):
        named = slice(-3 if Path(before).name.isdecimal() else -1, None)  # a checkpoint, with its run
        return os.path.isabs(now) and Path(before).parts[named] == Path(now).parts[named]  # it has moved
    return as_toml(before) == as_toml(now) or (key == "data.date" and not before)


def newest_whole(
    folder: RunFolder, fingerprint: Fingerprint, last_step: int, warn: Callable[[str], None]
) -> dict[str, Any]:
    """Its manifest, or an empty one if there is no checkpoint. Newer ones that are damaged are set aside."""
    damaged: dict[Path, str] = {}
    for step in reversed(folder.saved_steps()):
        path = folder.checkpoint(step)
        try:
            manifest = files.read_manifest(path)
            require_same_model(path, manifest, fingerprint)
            if manifest.get("teacher") != fingerprint.get("teacher"):
                raise InputError(f"{path} was trained with another teacher: model.teacher's weights changed")
            require_same_data(path, manifest, fingerprint)
            files.require_whole(path, manifest)
        except files.Damaged as error:
            damaged[path] = f"{path} is damaged ({error})"
            continue
        if step > last_step:
            raise InputError(f"steps is {last_step}, but {path} is already past that")
        for path, fault in damaged.items():
            discard(aside := path.with_suffix(".damaged"))
            warn(f"warning: {fault}; it is passed over, and kept as {path.rename(aside).name}")
        return manifest | {"step": step}
    if damaged:
        fault = next(iter(damaged.values()))
        raise InputError(f"{fault}, and no earlier one is whole: move them away to start from step 0")
    return {}


def load_parts(
    path: Path, parts: Sequence[Stateful], device: torch.device, read: Reader = files.read_tensors
) -> None:
    def file(name: str) -> dict[str, Any]:
        return load_file(path / name) if (path / name).exists() else {}

    if not path.is_dir():
        raise InputError(f"a rank cannot find {path}: every node must see the same run folder")
    remedy = "move it away to resume from the one before"
    with explaining(f"{path} cannot be loaded", files.Damaged, OSError, SafetensorError, remedy=remedy):
        saved = Saved(partial(read, path), file, files.read_manifest(path), device)
        for part in parts:
            part.load_state_dict(saved)


def read_for_a_branch(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    """A second AdamW that the parent's method did not have starts from nothing."""
    held = files.tensor_names(path)
    files.read_tensors(path, {k: x for k, x in tensors.items() if k in held or not k.startswith("extra_")})
