"""Evaluates the policy between two steps, into the run's folder."""

import json
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..progress import progress
from ..run.atomic import discard, writing
from ..run.folder import BEST_RECORD
from ..run.log import RunLog
from ..run.migrations import grader_of
from .evaluator import Evaluator
from .folder import EvalFolder
from .scores import as_metrics, grading_warnings, headline


@dataclass
class TrainingEvaluation:
    evaluator: Evaluator
    log: RunLog
    every: int
    last_step: int
    about: dict[str, Any]  # what decides the responses, beside the step and the suite
    save_best: Callable[[Path | None], None] | None = None  # every rank calls it; the first gets a folder

    def is_due(self, step: int) -> bool:
        return step == self.last_step or bool(self.every and step % self.every == 0)

    def run(self, step: int, before_best: Callable[[], None]) -> None:
        ranks, console, run = self.evaluator.ranks, self.log.console, self.log.folder
        progress.enter("eval")
        console.show_phase("eval")
        start = time.perf_counter()
        about = {"model": str(run.path.resolve()), "step": step} | self.about | self.evaluator.suite.about
        folder = EvalFolder(run.evals / str(step), about, writes=ranks.first)
        self.log.wait()
        with ranks.failing_together():
            if folder.writes and not folder.can_serve(keeps_finished=step > 0):
                console.say(f"{folder.path} held something else, now in {run.keep_aside([folder.path])}")
            is_new = folder.writes and not (step and folder.results())
        results = self.evaluator.run(folder)
        self._keep_if_best(
            {"step": step, "avg": results["mean"]["avg"], "suite": results["suite"]}, before_best
        )
        self.log.evaluation(step, as_metrics(results), time.perf_counter() - start, is_new)
        stored = f"  (as {grader_of(results)} graded it)" * (grader_of(results) != grader_of(about))
        for line in [
            f"eval {step}  {headline(results)}{stored}",
            *grading_warnings(results, self.evaluator.grading.failure),
        ]:
            console.say(line)

    def _keep_if_best(self, record: dict[str, Any], before_best: Callable[[], None]) -> None:
        ranks, run = self.evaluator.ranks, self.log.folder
        if not self.save_best:
            return
        with ranks.failing_together():
            best = run.best_record() if ranks.first else {}
            if best and best["suite"] != record["suite"]:  # the scores cannot be compared
                discard(earlier := run.path / f"best-{best['step']}")
                self.log.console.say(
                    f"the evaluation has changed, so best/ is now {run.best.rename(earlier)}"
                )
                best = {}
        if ranks.gather(record["avg"] > best.get("avg", -1))[0]:
            before_best()
            place = writing(run.best, over_a_folder=True) if ranks.first else nullcontext()
            with ranks.failing_together(), place as folder:
                self.save_best(folder)
                if folder:
                    (folder / BEST_RECORD).write_text(json.dumps(record))
