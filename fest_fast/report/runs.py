"""The folders that a report is about."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import ConfigDict, PositiveInt

from ..errors import InputError
from ..recipe.values import as_toml
from ..redaction import without_home
from ..run.health import Health
from ..run.migrations import stored_settings
from .evaluations import Evaluation, read_evaluation
from .files import Record, records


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

    @property
    def last_step(self) -> int:
        return max(self.metrics, default=0)

    def logged(self, key: str) -> dict[int, list[float]]:
        """The finite numbers under `key`, for each step that has any."""
        found = {}
        for step, row in self.metrics.items():
            value = row.get(key)
            numbers = [n for n in (value if isinstance(value, list) else [value]) if n is not None]
            if any(type(number) not in (int, float) for number in numbers):
                raise self._not_a_number(step, key)
            if finite := list(filter(isfinite, numbers)):
                found[step] = finite
        return found

    @property
    def last_evaluation(self) -> Evaluation | None:
        return next(reversed(self.tracked_evaluations()), None)

    def total(self, key: str) -> float:
        return sum(map(sum, self.logged(key).values()))

    def late_reward(self) -> float | None:
        """Over the last tenth of its steps."""
        last, logged = self.last_step, self.logged("reward")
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
                health.note({"step": step, **row})
            except TypeError:
                raise self._not_a_number(step, "a value") from None
        return [text.removeprefix("warning: ") for text in health.warnings.values()]

    def metric_keys(self, prefix: str) -> list[str]:
        return list({key: None for row in self.metrics.values() for key in row if key.startswith(prefix)})

    def newest_by_suite(self) -> dict[str, Evaluation]:
        return {evaluation.suite: evaluation for evaluation in self.evaluations}

    def tracked_evaluations(self) -> list[Evaluation]:
        """Those that make its curve: of the suite used in training, or else of the newest one's."""
        in_training = [each for each in self.evaluations if each.folder.name.isdecimal()]
        suites = {each.suite for each in in_training or self.evaluations[-1:]}
        return [each for each in self.evaluations if each.suite in suites]

    def _not_a_number(self, step: int, what: str) -> InputError:
        return InputError(f"{self.folder / 'metrics.jsonl'}, step {step}: {what} is not a number")


def read_runs(arguments: Sequence[str]) -> list[Run]:
    """A folder given twice counts once, so that `report runs/base runs/*` chooses the first."""
    distinct: dict[str, Path] = {}
    for argument in arguments:
        folder = Path(os.path.expanduser(argument))
        distinct.setdefault(os.path.realpath(folder), folder)
    folders = list(distinct.values())
    names = _names(folders)
    return [_read_run(number, names[number], folder) for number, folder in enumerate(folders)]


def _names(folders: list[Path]) -> list[str]:
    """As many of their paths' last parts as tell them all apart."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]
    for length in range(1, max(len(path.parts) for path in paths) + 1):
        # An evaluation's step alone would say nothing, so it keeps its run's name.
        names = [str(Path(*path.parts[-length - 2 * (path.parent.name == "evals") :])) for path in paths]
        if len(set(names)) == len(names):
            break
    return names


def _read_run(number: int, name: str, folder: Path) -> Run:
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
    return Run(
        number,
        name,
        folder,
        sorted(map(read_evaluation, finished), key=lambda evaluation: evaluation.step or 0),
        {key: without_home(as_toml(x)) for key, x in stored_settings(folder / "recipe.toml").items()},
        {row.step: row.model_extra or {} for row in records(folder / "metrics.jsonl", Step)},
        [path.name for path in begun if path not in finished],
        trained=True,
    )
