"""For each task: its data and base model, each arm's learning rate, and then the reported runs."""

import json
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fest_fast.methods.registry import METHODS

from ..jobs import Job, Workers
from . import chains, countdown, lookup
from .protocol import EVERY_RUN, Protocol
from .runs import CURVE, run_arm

_MODULES = {"lookup": lookup, "chains": chains, "countdown": countdown}
_PROBLEMS = 2048


@dataclass(frozen=True)
class Experiment:
    protocol: Protocol
    task: str
    root: Path
    workers: Workers

    def results(self) -> dict[str, Any]:
        protocol, task = self.protocol, self.protocol.tasks[self.task]
        self._prepare()
        tuning = {
            arm: [self._job(arm, rate, protocol.tuning_seed, "tuning") for rate in task.rates]
            for arm in protocol.arms
        }
        self._finish(tuning, "tuning")
        tried = {arm: [_curve(job)[-1]["accuracy"] for job in jobs] for arm, jobs in tuning.items()}
        chosen = {arm: task.rates[scores.index(max(scores))] for arm, scores in tried.items()}
        runs = {
            arm: [self._job(arm, rate, seed, "reported") for seed in task.seeds]
            for arm, rate in chosen.items()
        }
        self._finish(runs, "runs")
        arms = {
            arm: {"rate": chosen[arm], "tried": tried[arm], "curves": list(map(_curve, runs[arm]))}
            for arm in runs
        }
        spent = sum(job.cpu_seconds for stage in (tuning, runs) for jobs in stage.values() for job in jobs)
        return {"tokens": task.tokens, "cpu_seconds": spent, "arms": arms}

    def _prepare(self) -> None:
        module, held_out = _MODULES[self.task], self.protocol.held_out
        self.root.mkdir(parents=True, exist_ok=True)
        for split, count in {"training": _PROBLEMS, "tuning": held_out, "reported": held_out}.items():
            lines = (json.dumps(row) + "\n" for row in module.problems(split, count))
            (self.root / f"{split}.jsonl").write_text("".join(lines))
        base = Job(self.root / "base", {}, partial(module.make_base, self.root / "base"))
        self.workers.finish([base], f"{self.task}: the base model")

    def _job(self, name: str, rate: float, seed: int, split: str) -> Job:
        arm, task = self.protocol.arms[name], self.protocol.tasks[self.task]
        settings = EVERY_RUN | task.settings | {"optim.lr": rate, "seed": seed}
        demo_groups = (settings | arm.settings)["rollout.demo_prompts"]
        groups = settings["rollout.prompts"] + demo_groups * (METHODS[arm.method].demo_rollouts != "none")
        every = max(round(task.evaluate_every * settings["rollout.prompts"] / groups), 1)
        settings |= {
            "model.path": str(self.root / "base"),
            "data.problems": str(self.root / "training.jsonl"),
            "eval.files": [str(self.root / f"{split}.jsonl")],
            "eval.every": every if split == "reported" else 0,
        }
        folder = self.root / name / (f"seed-{seed}" if split == "reported" else f"tuning-{rate}")
        receipt = settings | asdict(arm) | {"tokens": task.tokens}
        return Job(folder, receipt, partial(run_arm, folder, arm, settings, task.tokens))

    def _finish(self, by_arm: dict[str, list[Job]], title: str) -> None:
        """The arms take turns, so that they meet the same load on the machine."""
        jobs = [job for turn in zip(*by_arm.values(), strict=True) for job in turn]
        self.workers.finish(jobs, f"{self.task}: {title}")


def _curve(job: Job) -> list[dict[str, float]]:
    return json.loads((job.folder / CURVE).read_text())
