"""`start_from`: a new run that goes on from another's checkpoint, under its own settings."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from ..distributed.ranks import Ranks
from ..errors import InputError
from ..recipe.schema import Recipe
from ..recipe.values import as_toml
from ..records import Stateful
from . import checkpoint_files as files
from .checkpoints import load_parts
from .origin import SET_BY_THE_RECIPE, require_same_model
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
    changed: set[str]  # the keys in which this recipe differs

    @classmethod
    def of(cls, recipe: Recipe) -> "Branch":
        if not (parent := Snapshot.find(recipe.start_from, checkpoint=True)):
            raise InputError(f"start_from: {recipe.start_from} is neither a run nor one of its checkpoints")
        if Path(recipe.out).resolve().is_relative_to(parent.run.path.resolve()):
            raise InputError(f"start_from leaves {parent.run.path} untouched: pass an --out outside it")
        if recipe.steps <= parent.step:
            raise InputError(f"steps is {recipe.steps}, but start_from is already at step {parent.step}")
        before, now = parent.recipe().values(), recipe.values()
        changed = {key for key in now if before[key] != now[key]}
        for key in _OF_THE_ADAPTERS:
            if key in changed and (recipe.model.lora_rank or before["model.lora_rank"]):
                raise InputError(
                    f"start_from has {key} = {as_toml(before[key])}, not {as_toml(now[key])}: to change "
                    "that, `fest-fast export` it and train that model from step 0"
                )
        return cls(parent, changed)

    def load(
        self,
        always: list[Stateful],
        if_alike: Callable[[], list[Stateful]],
        origin: dict[str, Any],
        ranks: Ranks,
    ) -> str:
        """`if_alike` makes its parts once the weights are loaded. Returns a line for the summary."""
        path, manifest = self.parent.path, self.parent.manifest()
        require_same_model(path, manifest, origin, SET_BY_THE_RECIPE)
        others = [key for key in _OF_THE_METHODS_STATE if key in self.changed]
        others += ["the data"] * (manifest["data"] != origin["data"])
        with self.parent.verified() as folder:
            load_parts(folder, always, ranks, _read_those_saved)
            load_parts(folder, if_alike() * (not others), ranks)
        afresh = f"; the method's state starts afresh, since {', '.join(others)} changed" * bool(others)
        return f"starting from {path}{afresh}"


def _read_those_saved(folder: Path, tensors: dict[str, Tensor]) -> None:
    """A second AdamW that the first run's method did not have starts from nothing."""
    saved = files.tensor_names(folder)
    files.read_tensors(folder, {k: x for k, x in tensors.items() if k in saved or not k.startswith("extra_")})
