"""The model that `fest-fast eval` or `fest-fast demos` names: its recipe, its tokenizer and its engine."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..data.sources import each_source, locate
from ..data.tokens import Codec
from ..distributed.ranks import Ranks
from ..errors import InputError
from ..methods.refusals import OF_TURNS, refuse_the_idle
from ..model.loading import adapters_base, load_config, model_folders
from ..own_code import has_object, locate_code
from ..recipe.schema import REWARD_KEYS, Recipe
from ..rollout.engine import Engine
from ..rollout.opening import open_engine
from ..run.atomic import explaining_failure, remove
from ..run.base import open_codec
from ..run.export import model_settings, write_converted, write_model
from ..run.folder import RunFolder
from ..run.migrations import EVALUATED_BEFORE_THE_SETTING
from ..run.snapshot import Snapshot
from ..tools import Tools
from .suite import digest, how_computed

# A run is evaluated as it was trained: with these of its settings.
_INHERITED = (
    "seed", "data.template", "data.template_options", "data.problem_format", "data.keep_system_messages",
    "data.skip_answers", "data.date", "data.system_prompt", "data.problem_column", "data.answer_column",
    "data.clean_answers", "rollout.stop", "eval.samples", "eval.temperature", "eval.top_p", "eval.max_tokens",
    "rollout.environment", "rollout.tools", *OF_TURNS,
    *(key for key in REWARD_KEYS if key != "reward.special_tokens"),
)  # fmt: skip
_USED = (
    *_INHERITED, "model.dtype", "model.rope_theta", "model.max_positions", "rollout.engine",
    "rollout.batch_size", "rollout.speculation", "rollout.tensor_parallel", "rollout.vllm",
)  # fmt: skip


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    snapshot: Snapshot | None  # if a run made the model
    named_parts: list[str]  # those whose column a flag names, so that some file must have it
    base: str | None  # where a checkpoint's starting model has moved to
    template_of: RunFolder | None  # unless a flag names another

    @classmethod
    def of(cls, model: str, files: list[str], flags: dict[str, Any]) -> "Request":
        given = {key: locate_code(x) if key == "reward.function" else x for key, x in flags.items()}
        path, inherited = Path(os.path.expanduser(model)), dict[str, Any]()
        snapshot = Snapshot.find(model)
        base = given.pop("model.path", None) if snapshot and snapshot.is_checkpoint else None
        if unused := [key for key in given if key not in _USED]:
            raise InputError(f"{unused[0]} has no effect on an evaluation; these do: {', '.join(_USED)}")
        place: dict[str, Any] = {"model.path": str(path) if path.exists() else model}
        if snapshot:
            run, values, own_model = snapshot.run, snapshot.run.settings(), model_settings(snapshot, base)
            place["model.path"] = own_model.path
            inherited |= EVALUATED_BEFORE_THE_SETTING
            inherited["eval.max_tokens"] = values.get("rollout.max_tokens", "auto")
            inherited |= {key: values[key] for key in (*_INHERITED, "reward.special_tokens") if key in values}
            inherited |= {f"model.{x}": getattr(own_model, x) for x in ("rope_theta", "max_positions")}
            inherited["data.date"] = run.template_date()
            inherited |= run.objects()
            run.require_no_code_of_its_own({key: x for key, x in inherited.items() if key not in given})
            if "reward.function" in given:  # the run's cleaning and threshold were chosen for its own
                inherited.pop("data.clean_answers", None)
                if given["reward.function"] != inherited.get("reward.function"):
                    inherited.pop("reward.right_at", None)
        if given.get("eval.temperature") == 0:
            inherited["eval.samples"] = 1
        place["eval.files"] = tuple(map(locate, each_source(files)))
        recipe = Recipe().changed(inherited | given | place)
        refuse_the_idle(recipe, (key for key in OF_TURNS if key in given))
        named = [part for part in ("problem", "answer") if f"data.{part}_column" in given]
        template_of = snapshot.run if snapshot and "data.template" not in given else None
        return cls(recipe, snapshot, named, base, template_of)

    def open_codec(self, tools: Tools | None = None) -> tuple[Any, Codec]:
        """With the model's config."""
        config = load_config(self.recipe.model, to_train=False)
        return config, open_codec(self.recipe.model.path, config, self.recipe, self.template_of, tools)

    @contextmanager
    def open_engine(
        self, recipe: Recipe, ranks: Ranks, config: Any, longest: int, scratch: Path
    ) -> Iterator[Engine]:
        """Engines load a model's folder, so a checkpoint or an adapter becomes one, in `scratch`."""
        with ExitStack() as stack:
            with ranks.failing_together(), explaining_failure(folder := scratch / ".model"):
                if write := self._export(recipe):
                    recipe = recipe.changed({"model.path": str(folder)})
                if write and ranks.first:
                    remove(folder)
                    stack.callback(remove, folder)
                    write(folder, getattr(torch, recipe.model.dtype))
            yield stack.enter_context(open_engine(recipe, ranks, config, longest))

    def _export(self, recipe: Recipe) -> Callable[..., None] | None:
        """An engine would round merged adapters to the nearest bf16, and so drop their small changes."""
        if not (snapshot := self.snapshot):
            return partial(write_converted, path) if adapters_base(path := recipe.model.path) else None
        is_rounded = recipe.model.dtype == "bfloat16" and snapshot.recipe().model.lora_rank
        return (
            partial(write_model, snapshot, base=self.base) if snapshot.is_checkpoint or is_rounded else None
        )

    def about(self, recipe: Recipe) -> dict[str, Any]:
        """What decides the responses, beside the suite."""
        path = self.snapshot.path if self.snapshot else Path(recipe.model.path)
        folders = [self.snapshot.files] if self.snapshot else model_folders(recipe.model.path)
        return {
            "model": str(path.resolve()) if self.snapshot or path.exists() else recipe.model.path,
            "step": self.snapshot and self.snapshot.step,
            "weights": digest([mark for folder in folders for mark in _marks_of(folder)]),
            **how_computed(recipe),
        }

    def default_folder(self, about: dict[str, Any]) -> Path:
        """The same for the same request, which is how it resumes, even once a reward's file is mended."""
        reward = self.recipe.reward.function
        request = digest(about if has_object(reward) else about | {"reward_code": reward})[:8]
        if self.snapshot:
            return self.snapshot.run.evals / f"{about['step']}-{request}"
        return Path("evals") / f"{Path(about['model']).name}-{request}"


def _marks_of(folder: Path) -> list[Any]:
    """What changes with a model's files. A revision in the hub's cache gains some as they are fetched."""
    if re.search("/snapshots/[0-9a-f]{40}$", str(folder)):
        return [folder.name]
    return [(x.name, x.stat().st_size, x.stat().st_mtime_ns) for x in sorted(folder.glob("*")) if x.is_file()]
