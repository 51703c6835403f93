"""The two stages: tuning, and then the reported runs on other seeds and other held-out problems."""

import time
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from . import jobs, outcomes
from .base_model import probe
from .command import about
from .design import Arm, Design, Settings, grid, settings
from .jobs import Job, Workers
from .task import chains
from .workspace import Workspace


@dataclass
class Experiment:
    design: Design
    workspace: Workspace
    workers: Workers
    _started: float = field(default_factory=time.monotonic)
    _jobs: list[Job] = field(default_factory=list)

    def tune(self) -> dict[str, Any]:
        """Chooses each method's point by its last step's avg@8, as a mean over the tuning seeds."""
        self._prepare()
        grids = {arm.tuned_as: grid(arm.tuned_as) for arm in self.design.arms}
        runs = {
            (method, place, seed): self._training(f"tuning/{method}/{place}-{seed}", method, point, seed)
            for seed in self.design.tuning_seeds
            for method, points in grids.items()
            for place, point in enumerate(points)
        }
        self._finish(list(runs.values()), "tuning runs")
        problems = self.workspace.data("tuning")
        checks = {
            key: jobs.evaluation(run.folder / "tuning-eval", run, problems) for key, run in runs.items()
        }
        self._finish(list(checks.values()), "their evaluations")

        methods = {}
        for method, points in grids.items():
            tried: list[dict[str, Any]] = []
            for place, point in enumerate(points):
                folders = [checks[method, place, seed].folder for seed in self.design.tuning_seeds]
                tried.append({"point": point, "avg": [outcomes.of_evaluation(f)["avg"] for f in folders]})
            methods[method] = {
                "chosen": max(tried, key=lambda row: fmean(row["avg"]))["point"],
                "grid": tried,
            }
        return {**self._about(), "seeds": self.design.tuning_seeds, "methods": methods}

    def compare(self, tuning: dict[str, Any]) -> dict[str, Any]:
        base = self._check_base(self._prepare())
        points = {arm.name: arm.point(tuning["methods"][arm.tuned_as]["chosen"]) for arm in self.design.arms}
        runs = {
            (arm.name, seed): self._reported_run(arm, points[arm.name], seed)
            for seed in self.design.seeds
            for arm in self.design.arms
        }
        self._finish(list(runs.values()), "runs")
        arms = {}
        for name, point in points.items():
            own = [runs[name, seed] for seed in self.design.seeds]
            seeds = [outcomes.of_run(run.folder) | {"cpu_seconds": run.cpu_seconds} for run in own]
            arms[name] = {"point": point, "shots": own[0].settings["data.shots"], "seeds": seeds}
        return {**self._about(), "seeds": self.design.seeds, "base": base, "arms": arms}

    def _prepare(self) -> Job:
        self.workspace.write_data(self.design)
        base = jobs.pretraining(self.workspace.base, self.design.pretraining_steps)
        self._finish([base], "pretraining")
        return base

    def _check_base(self, base: Job) -> dict[str, Any]:
        plain, forced = (
            jobs.evaluation(base.folder / f"{name}-eval", base, self.workspace.data(name))
            for name in ("reported", "forced")
        )
        self._finish([plain, forced], "the base model")
        return {
            "guessing": outcomes.guessing_accuracy(plain.folder),
            "forced": outcomes.of_evaluation(forced.folder)["avg"],
            "forced_pass": outcomes.of_evaluation(forced.folder)["pass"],
            **probe(base.folder, chains("reported", self.design.held_out)),
        }

    def _reported_run(self, arm: Arm, point: Settings, seed: int) -> Job:
        watching = {
            "eval.files": [str(self.workspace.data("reported"))],
            "eval.every": self.design.evaluate_every,
            "log.rollouts_every": self.design.evaluate_every,
            "log.term_grad_norms": arm.name in ("fest-grpo", "fest-dpo"),
        }
        return self._training(f"{arm.name}/seed-{seed}", arm.method, point | watching, seed)

    def _training(self, folder: str, method: str, point: Settings, seed: int) -> Job:
        inputs = {
            "model.path": str(self.workspace.base),
            "data.problems": str(self.workspace.data("training")),
        }
        chosen = {"log.rollouts_every": 0} | inputs | settings(self.design, method, point, seed)
        return jobs.training(self.workspace.root / folder, chosen)

    def _finish(self, batch: list[Job], title: str) -> None:
        self.workers.finish(batch, title)
        self._jobs += batch

    def _about(self) -> dict[str, Any]:
        return {
            **about(),
            "workers": self.workers.count,
            "cpu_seconds": sum(job.cpu_seconds for job in self._jobs),
            # A resumed stage's wall time would leave out its earlier part.
            "wall_seconds": None if self.workers.reused else time.monotonic() - self._started,
        }
