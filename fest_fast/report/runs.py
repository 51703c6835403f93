"""The folders that a report is about."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import isfinite, nan
from pathlib import Path
from statistics import fmean
from types import NoneType
from typing import Any

from pydantic import ConfigDict, PositiveInt

from ..errors import InputError, explaining
from ..own_code import portable
from ..recipe.values import as_toml
from ..redaction import without_home
from ..run.folder import RunFolder
from ..run.health import Health
from ..run.migrations import stored_settings
from ..run.prompts import hash_of_sources
from .evaluations import Evaluation, read_evaluation
from .files import Record, reading, records
from .seeds import costs


class Step(Record):
    model_config = ConfigDict(extra="allow")
    step: PositiveInt


@dataclass(frozen=True, eq=False)
class Run:
    """A training run, or an evaluation by itself, which has no settings and no steps."""

    number: int
    name: str
    folder: Path
    evaluations: list[Evaluation]  # by step
    settings: dict[str, str] = field(default_factory=dict)  # by dotted key, as TOML
    metrics: dict[int, dict[str, Any]] = field(default_factory=dict)  # by step
    unfinished_evaluations: list[str] = field(default_factory=list)
    trained: bool = False
    experiment: frozenset[tuple[str, str]] = frozenset()  # the settings that its other seeds share
    rows: str = ""  # a hash of those that it trained on, if that is known
    costs: dict[int, float] | None = None  # by step, in tokens or hours; None if the cost is the step
    cost_caveats: list[str] = field(default_factory=list)

    @property
    def seed(self) -> str | None:
        return self.settings.get("seed")

    def cost(self, step: int) -> float:
        """NaN for a step that its metrics do not have."""
        return step if self.costs is None else self.costs.get(step, nan)

    @property
    def last_step(self) -> int:
        return max(self.metrics, default=0)

    def logged(self, key: str) -> dict[int, list[float]]:
        """The numbers under `key`, for each step that has the key. One that was not finite is NaN."""
        found = {}
        for step, row in self.metrics.items():
            numbers = row[key] if isinstance(row.get(key), list) else [row[key]] if key in row else []
            if any(type(number) not in (int, float, NoneType) for number in numbers):
                raise self._not_a_number(step, key)
            if numbers:
                found[step] = [n if n is not None and isfinite(n) else nan for n in numbers]
        return found

    def finite(self, key: str) -> dict[int, list[float]]:
        return {step: values for step, values in self.logged(key).items() if all(map(isfinite, values))}

    @property
    def last_evaluation(self) -> Evaluation | None:
        return next(reversed(self.tracked_evaluations()), None)

    def total(self, key: str) -> float:
        return sum(map(sum, self.finite(key).values()))

    def late_reward(self) -> float | None:
        """Over the last tenth of its steps."""
        last, logged = self.last_step, self.finite("reward")
        rewards = [values[0] for step, values in logged.items() if 10 * step > 9 * last]
        return fmean(rewards) if rewards else None

    @property
    def seconds_a_step(self) -> float:
        return self.total("seconds") / len(self.metrics)

    def seconds_by_phase(self) -> dict[str, float]:
        """Means over the steps. What no phase accounts for is "other"."""
        totals = {key.removeprefix("seconds/"): self.total(key) for key in self.metric_keys("seconds/")}
        totals["other"] = totals.get("other", 0) + max(self.total("seconds") - sum(totals.values()), 0)
        return {phase: total / len(self.metrics) for phase, total in totals.items()}

    def warnings(self) -> list[str]:
        """Those that the trainer gave, from the same metrics."""
        health = Health()
        for step, row in self.metrics.items():
            try:
                health.note(row)
            except TypeError:
                raise self._not_a_number(step, "a value") from None
        return [text.removeprefix("warning: ") for text in health.warnings.values()]

    def metric_keys(self, prefix: str) -> list[str]:
        return list({key: None for row in self.metrics.values() for key in row if key.startswith(prefix)})

    def newest_by_suite(self) -> dict[str, Evaluation]:
        return {evaluation.suite: evaluation for evaluation in self.evaluations}

    def evaluations_by_step(self, suite: str) -> dict[int, Evaluation]:
        own = {each.step or 0: each for each in self.evaluations if each.suite == suite}
        return {step: each for step, each in own.items() if isfinite(self.cost(step))}

    def tracked_evaluations(self) -> list[Evaluation]:
        """Those that make its curve: of the suite used in training, or else of the newest one's."""
        in_training = [each for each in self.evaluations if each.folder.name.isdecimal()]
        suites = {each.suite for each in in_training or self.evaluations[-1:]}
        return [each for each in self.evaluations if each.suite in suites]

    def _not_a_number(self, step: int, what: str) -> InputError:
        return InputError(f"{self.folder / 'metrics.jsonl'}, step {step}: {what} is not a number")


def read_runs(arguments: Sequence[str], axis: str = "steps") -> list[Run]:
    """A folder given twice counts once, so that `report runs/base runs/*` chooses the first."""
    distinct: dict[str, Path] = {}
    for argument in arguments:
        folder = Path(os.path.expanduser(argument))
        distinct.setdefault(os.path.realpath(folder), folder)
    folders = list(distinct.values())
    names = _names(folders)
    return [_read_run(number, names[number], folder, axis) for number, folder in enumerate(folders)]


def _names(folders: list[Path]) -> list[str]:
    """As many of their paths' last parts as tell them all apart."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]
    # An evaluation's step alone would say nothing, so it keeps its run's name.
    more = {path: 2 * (path.parent.name == "evals") for path in paths}
    root = os.path.commonpath([Path(*path.parts[: -1 - more[path]] or "/") for path in paths])
    for length in range(1, max(len(path.parts) for path in paths) + 1):
        names = [str(Path(*path.relative_to(root).parts[-length - more[path] :])) for path in paths]
        if len(set(names)) == len(names):
            break
    return names


def _read_run(number: int, name: str, folder: Path, axis: str) -> Run:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    if not (folder / "metrics.jsonl").exists():
        if (folder / "results.json").exists():
            return Run(number, name, folder, [read_evaluation(folder)])
        if (folder / "responses.jsonl").exists():
            raise InputError(f"{folder} is an unfinished evaluation: it has no results.json yet")
        raise InputError(f"{folder} has neither a run's metrics.jsonl nor an evaluation's results.json")
    begun = sorted(path for path in folder.glob("evals/[!.]*") if path.is_dir())
    finished = [path for path in begun if (path / "results.json").exists()]
    stored = stored_settings(recipe := folder / "recipe.toml")
    if "reward.function" in stored:
        stored["reward.function"] = portable(str(stored["reward.function"]))
    if checksum := RunFolder(folder).given_checksum():  # each seed has its own copy
        stored["model.path"] = f"in memory, with the checksum {checksum}"
    settings = {key: without_home(as_toml(value)) for key, value in stored.items()}
    # Of one step's, the last stands for it.
    evaluations = sorted(
        map(read_evaluation, sorted(finished, key=lambda path: (path / "results.json").stat().st_mtime)),
        key=lambda each: (each.step or 0, each.has_rope(settings.get("model.rope_theta"))),
    )
    base = without_home(
        os.path.realpath(path) if os.path.isabs(path := str(stored.get("model.path"))) else path
    )
    evaluations = [each for each in evaluations if each.step is not None or each.model == base]
    with reading(recipe):
        aside = {"seed", "out"} | RunFolder(folder).chosen_for_the_machine()
    shared = (
        x for x in settings.items() if x[0] not in aside and not x[0].startswith(("log.", "checkpoint."))
    )
    metrics = {
        row.step: {"step": row.step, **(row.model_extra or {})}
        for row in records(folder / "metrics.jsonl", Step)
    }
    unfinished = [path.name for path in begun if path not in finished]
    experiment, rows = frozenset(shared), hash_of_sources(RunFolder(folder))
    run = Run(number, name, folder, evaluations, settings, metrics, unfinished, True, experiment, rows)
    if axis == "steps":
        return run
    if axis == "tokens" and any("tokens" not in row for row in metrics.values()):
        run.cost_caveats.append("its tokens are estimated from mean lengths")
    if (start := min(metrics, default=1)) > 1:
        run.cost_caveats.append(f"its {axis} before step {start} are not counted")
    with explaining(str(folder), InputError):
        return replace(run, costs=costs(metrics.values(), axis, stored))
