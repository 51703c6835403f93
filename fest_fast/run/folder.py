"""The run's folder, as docs/runs.md lays it out. Every rank may read it; the first alone writes."""

import gzip
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import date
from functools import partial
from itertools import chain, count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from ..errors import InputError, explaining
from ..own_code import Named, each_name, has_object, module_files
from ..recipe.files import checked, recipe_text, set_by_hand
from ..recipe.schema import TO_SUIT_THE_MACHINE, Recipe
from ..recipe.values import as_toml
from .atomic import append, discard, explaining_failure, tidy, write_text, writing
from .lock import locked
from .migrations import first_day, stored_settings

BEST_RECORD, CHECKSUM = "best.json", "checksum"
_MODEL = re.compile(r"(final|best)(?:-(\d+))?")  # an earlier one has its step
_OF_THE_TASK = ("reward.function", "rollout.environment", "rollout.tools")
_objects_of: dict[Path, dict[str, Any]] = {}  # those of each run that this process has trained, by its folder


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.final, self.checkpoints, self.evals = (self.path / n for n in ("final", "checkpoints", "evals"))
        self._recipe, self._metrics = self.path / "recipe.toml", self.path / "metrics.jsonl"
        self._rollouts, self.best, self.stacks = (self.path / n for n in ("rollouts", "best", "stacks"))
        self.base, self.prompts = self.path / "base", self.path / "prompts.parquet"
        self.given_model = self.path / "given-model"

    @classmethod
    def holding(cls, path: Path) -> "RunFolder | None":
        """The run that `path` is, or is named as a checkpoint or a model of."""
        places = [path]
        if path.parent.name == "checkpoints" and path.name.isdecimal():
            places.append(path.parent.parent)
        elif cls(path.parent)._may_have_saved(path):
            places.append(path.parent)
        return next(
            (run for run in map(cls, places) if run._recipe.is_file() and run._metrics.is_file()), None
        )

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / str(step)

    def saved_steps(self) -> list[int]:
        """Of the checkpoints, oldest first."""
        return sorted(int(path.name) for path in self.checkpoints.glob("*") if path.name.isdecimal())

    def finished_steps(self) -> int:
        """The last that is logged, which made `final/` if there is one."""
        return max(self._logged(), default=0)

    def reserves(self, path: Path) -> bool:
        top = self.path / os.path.relpath(path.resolve(), self.path.resolve()).partition("/")[0]
        parts = (self.base, self.prompts, self.checkpoints, self.evals, self._rollouts, self.stacks)
        return top in (*parts, self.given_model) or (top != self.path and bool(_MODEL.fullmatch(top.name)))

    def has_begun(self) -> bool:
        return bool(self._logged() or self.saved_steps())

    def settings(self) -> dict[str, Any]:
        """Those in its recipe.toml, which lacks any that came after its release."""
        settings = checked(stored_settings(self._recipe), str(self._recipe))
        moves_with_it = {"model.path": os.path.abspath(self.given_model)} if self.given_checksum() else {}
        return settings | moves_with_it

    def chosen_for_the_machine(self) -> set[str]:
        """The keys whose values "auto" gave, for speed or memory."""
        return TO_SUIT_THE_MACHINE - set_by_hand(self._recipe.read_text(encoding="utf-8-sig"))

    def given_checksum(self) -> str:
        """Of the weights that it was given in memory, if it was."""
        return record.read_text() if (record := self.given_model / CHECKSUM).exists() else ""

    def settings_to_keep(self, named: Collection[str]) -> dict[str, Any]:
        """On a resume. What "auto" chose for speed or memory is chosen anew, for the ranks that there are."""
        if not self.has_begun():
            return {}
        settings, anew = self.settings(), self.chosen_for_the_machine()
        self.require_no_code_of_its_own({key: x for key, x in settings.items() if key not in named})
        if settings.get("data.demos") == settings.get("data.problems"):  # so they move together
            anew.add("data.demos")
        return {key: value for key, value in settings.items() if key not in anew}

    def require_no_code_of_its_own(self, inherited: dict[str, Any]) -> None:
        """A run may be someone else's, so its recipe is no reason to import what came with it."""
        for key in ("method", *_OF_THE_TASK):
            names = (name for name in each_name(inherited.get(key, "")) if not isinstance(name, Named))
            for file in chain.from_iterable(map(module_files, names)):
                if any(place.resolve().is_relative_to(self.path.resolve()) for place in (file, file.parent)):
                    raise InputError(
                        f"{self.path} has {key} = {as_toml(inherited[key])}, which is code inside that "
                        f"folder: read {file}, and pass --{key} yourself to run it"
                    )

    def remember_objects(self, recipe: Recipe) -> None:
        """A reward, an environment or tools that were given in memory: recipe.toml has only their names."""
        given = {key: x for key, x in recipe.values().items() if key in _OF_THE_TASK and has_object(x)}
        _objects_of[self.path.resolve()] = given

    def objects(self) -> dict[str, Any]:
        """Unless another process has since made another run here."""
        known, stored = _objects_of.get(self.path.resolve(), {}), self.settings()
        return {key: each for key, each in known.items() if each == stored.get(key)}

    def models(self) -> list[tuple[int, Path]]:
        """Those that it has saved, each with its step."""
        found = [(best["step"], self.best)] if (best := self.best_record()) else []
        earlier = filter(self._may_have_saved, sorted(self.path.glob("*-*")))
        found += [(int(path.name.partition("-")[2]), path) for path in earlier]
        return [*found, (self.finished_steps(), self.final)] if self.final.exists() else found

    def best_record(self) -> dict[str, Any]:
        """The "step", "avg" and "suite" of best/. Empty if there is none."""
        with explaining(f"{self.best / BEST_RECORD} is damaged", remedy=f"move {self.best} away"):
            return dict(json.loads((self.best / BEST_RECORD).read_text())) if self.best.exists() else {}

    def evaluations(self) -> dict[Path, int]:
        """Each folder in evals/ that is of one of its steps, by its settings or else by its name."""
        steps: dict[Path, Any] = {path: path.name.partition("-")[0] for path in self.evals.glob("*")}
        for path in steps:
            with suppress(OSError, ValueError, TypeError, KeyError):
                about = json.loads((path / "settings.json").read_bytes())
                if Path(os.path.expanduser(about["model"])).resolve().is_relative_to(self.path.resolve()):
                    steps[path] = int(about["step"])
        return {path: int(step) for path, step in steps.items() if str(step).isdecimal()}

    def rollout_files(self) -> dict[int, Path]:
        """By step."""
        named = (re.fullmatch(r"(\d+)\.jsonl(\.gz)?", path.name) for path in self._rollouts.glob("*"))
        return {int(name[1]): self._rollouts / name[0] for name in named if name}

    def metrics(self) -> Iterator[dict[str, Any]]:
        for line in self._logged().values():
            with suppress(ValueError):  # the report names a damaged line; it is not worth a run
                yield json.loads(line)

    def require_usable(self, steps: int) -> None:
        made = self.finished_steps()
        if self.final.exists() and not (made in self.saved_steps() and steps > made):
            way = (
                f"raise steps above {made} to extend it"
                if made in self.saved_steps()
                else "its last step has no checkpoint to be extended from"
            )
            raise InputError(
                f"{self.path} holds a finished run, which is never overwritten ({way}): pass another --out"
            )
        nearest = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"out: {nearest} is not a folder that can be written to")
        before_a_step = (self.stacks.name, self.given_model.name)
        files = [path for path in self.path.glob("[!.]*") if path.stem not in before_a_step]
        if files and not self._metrics.exists():
            raise InputError(f"{self.path} holds files that are not a run's: pass another --out")

    def special_tokens(self) -> bool:
        return self.settings()["reward.special_tokens"] if self.has_begun() else True

    def template_date(self) -> str:
        if not self.has_begun():
            return date.today().isoformat()
        return self.settings().get("data.date") or first_day(self._recipe)

    def has_lost(self, template: str) -> bool:
        """Whether that is the template's file that it began with, and is no longer there."""
        return (
            self.has_begun()
            and self.settings().get("data.template") == template
            and not Path(template).exists()
        )

    @contextmanager
    def locked(self, steps: int) -> Iterator[None]:
        with locked(self.path, "trainer"):
            self.require_usable(steps)  # another may have finished here while this one loaded
            yield

    def begin(self, recipe: Recipe, asked: Recipe, done: int) -> list[str]:
        """Drops what was logged after step `done`, which is about to be made again. Returns any warning.

        `asked` is the recipe with each "auto" still in it.
        """
        by_hand = TO_SUIT_THE_MACHINE - {key for key, value in asked.values().items() if value == "auto"}
        is_given = os.path.realpath(recipe.model.path) == os.path.realpath(self.given_model)
        if self.given_checksum() and not (is_given or self.has_begun()):  # a start that failed left it
            discard(self.given_model)
        if os.path.isdir(recipe.model.path):  # so that it is found from any folder
            recipe = recipe.changed({"model.path": os.path.abspath(recipe.model.path)})
        text = recipe_text(recipe, by_hand)
        if self.final.exists():  # the run is being extended
            discard(earlier := self.path / f"final-{self.finished_steps()}")
            self.final.rename(earlier)
        # One with a lock is `fest-fast eval`'s, which may be writing to it.
        evaluations = (x for x in self.evals.glob("*") if x.name.isdecimal() and not (x / ".lock").exists())
        for folder in (self.path, self.checkpoints, self._rollouts, self.evals, *evaluations):
            tidy(folder)
        warnings = self._keep_what_is_lost(done, text)
        write_text(self._metrics, "".join(line for step, line in self._logged().items() if step <= done))
        write_text(self._recipe, text)
        for step, path in self.rollout_files().items():
            if step > done:
                discard(path)
        return warnings

    def keep_aside(self, paths: Iterable[Path]) -> Path:
        """In a folder that is a run too. Its metrics go last, so the next start finishes after a kill."""
        places = (self.path / f"abandoned-{number}" for number in count(1))
        aside = RunFolder(next(x for x in places if not (x / self._metrics.name).exists()))
        with explaining_failure(aside.path):
            aside.evals.mkdir(parents=True, exist_ok=True)
            aside._recipe.write_bytes(self._recipe.read_bytes())
            if self.base.exists():
                shutil.copytree(self.base, aside.base, dirs_exist_ok=True)
            for path in filter(Path.exists, paths):
                path.rename(aside.path / path.relative_to(self.path))
        write_text(aside._metrics, "".join(self._logged().values()))
        return aside.path

    def rescue(self, folder: Path, is_own: Callable[[Path], bool]) -> None:
        """What a user has put in a checkpoint or in best/, before that is deleted."""
        if theirs := [path for path in folder.glob("[!.]*") if not is_own(path)]:
            (kept := self.path / "kept").mkdir(exist_ok=True)
            place = Path(mkdtemp(prefix=f"{folder.name}-", dir=kept))
            for path in theirs:
                path.rename(place / path.name)

    def log_metrics(self, metrics: dict[str, Any]) -> None:
        append(self._metrics, _line(metrics).encode())  # so that no checkpoint is ever ahead of the metrics

    def add_to_last_step(self, scores: dict[str, Any], seconds: float = 0) -> None:
        """An evaluation is long, so its step's line and any checkpoint are written before it."""
        lines = list(self._logged().values())
        if lines and not scores.keys() <= (last := json.loads(lines[-1])).keys():
            spent = {key: last.get(key, 0) + seconds for key in ("seconds", "seconds/eval") if seconds}
            write_text(self._metrics, "".join([*lines[:-1], _line(last | scores | spent)]))

    def log_rollouts(self, step: int, rows: Iterable[dict[str, Any]], compress: bool = False) -> None:
        path = self._rollouts / (f"{step}.jsonl" + ".gz" * compress)
        opened: Any = partial(gzip.open, compresslevel=1) if compress else open
        with writing(path) as unfinished, opened(unfinished, "wt") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def writing_model(self, path: Path, is_first: bool) -> AbstractContextManager[Path | None]:
        """Every rank takes part in saving one, and the first alone gets a folder."""
        return writing(path, over_a_folder=path == self.best) if is_first else nullcontext()

    def _keep_what_is_lost(self, done: int, recipe: str) -> list[str]:
        """The steps after `done` may be made differently, so their models and scores leave this run."""
        if not self._recipe.exists():
            return []
        # Before its first checkpoint a run may become another model's.
        last = done if done or self._recipe.read_bytes() == recipe.encode() else -1
        lost = [path for path, step in self.evaluations().items() if step > last]
        lost += [path for step, path in self.models() if step > last]
        if self._logged() and not self.saved_steps():
            return [
                f"warning: the run reached step {self.finished_steps()} but has no checkpoint, so it starts "
                f"again; what it had written is kept in {self.keep_aside([self._rollouts, *lost])}"
            ]
        if lost:
            return [f"the models and scores of the steps that were lost are in {self.keep_aside(lost)}"]
        return []

    def _may_have_saved(self, model: Path) -> bool:
        """A number past its last step is not one of its own: it may be the date of a user's copy."""
        name = _MODEL.fullmatch(model.name)
        return name is not None and (not name[2] or int(name[2]) <= self.finished_steps())

    def _logged(self) -> dict[int, str]:
        """Whole lines, by step. A branch's begin after the step that it started from."""
        text = self._metrics.read_text(errors="replace") if self._metrics.is_file() else ""
        first = re.match(r'{"step": (\d+)', text)
        lines = (line for line in text.splitlines(keepends=True) if line.endswith("\n"))
        return dict(enumerate(lines, int(first[1]) if first else 1))


def is_replaced_by_a_run(path: Path) -> bool:
    places = (path.resolve(), *path.resolve().parents)
    return any(x.name in ("best", "checkpoints") and RunFolder.holding(x.parent) for x in places)


def _line(metrics: dict[str, Any]) -> str:
    return json.dumps({key: _finite(value) for key, value in metrics.items()}) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so those are logged as null."""
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
