"""`start_from`: a new run that goes on from another's checkpoint, under its own settings."""

from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..recipe.schema import Recipe
from ..recipe.values import as_toml
from .snapshot import Snapshot

_OF_THE_ADAPTERS = ("model.lora_rank", "model.lora_alpha", "model.lora_targets")
# With another of these, the method's state and the demos' reference scores would be wrong.
_OF_THE_METHODS_STATE = (
    "method",
    "loss.refresh_every",
    "rollout.temperature",
    "model.dtype",
    "model.rope_theta",
)


@dataclass(frozen=True)
class Branch:
    parent: Snapshot
    changed: list[str]  # the settings that make the method's state start afresh

    @staticmethod
    def parent_of(recipe: Recipe) -> Snapshot:
        if not (parent := Snapshot.find(recipe.start_from, checkpoint=True)):
            raise InputError(f"start_from: {recipe.start_from} is neither a run nor one of its checkpoints")
        if Path(recipe.out).resolve().is_relative_to(parent.run.path.resolve()):
            raise InputError(f"start_from leaves {parent.run.path} untouched: pass an --out outside it")
        return parent

    @classmethod
    def of(cls, parent: Snapshot, recipe: Recipe) -> "Branch":
        if recipe.steps <= parent.step:
            raise InputError(f"steps is {recipe.steps}, but start_from is already at step {parent.step}")
        before, now = parent.recipe().values(), recipe.values()
        for key in _OF_THE_ADAPTERS:
            if before[key] != now[key] and (recipe.model.lora_rank or before["model.lora_rank"]):
                raise InputError(
                    f"start_from has {key} = {as_toml(before[key])}, not {as_toml(now[key])}: to change "
                    "that, `fest-fast export` it and train that model from step 0"
                )
        return cls(parent, [key for key in _OF_THE_METHODS_STATE if before[key] != now[key]])
