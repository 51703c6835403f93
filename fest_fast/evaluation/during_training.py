"""Evaluates the policy between two steps, into the run's folder."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..distributed.signals import Stop
from ..progress import progress
from ..rollout.loop import SamplingLoop
from ..run.atomic import discard
from ..run.folder import BEST_RECORD
from ..run.log import RunLog
from ..run.migrations import grader_of
from .evaluator import Evaluator
from .folder import EvalFolder
from .scores import as_metrics, grading_warnings, headline
from .suite import how_computed
from .task import Task

_OF_A_CONTEST = {"suite", "reward_code", "tool_code"}  # scores that differ in one cannot be compared


@dataclass(frozen=True)
class TrainingEvaluation:
    task: Task
    loop: SamplingLoop
    stop: Stop
    log: RunLog
    starting_weights: int  # their checksum
    save_model: Callable[[Path | None], None]  # every rank calls it; the first gets a folder

    def is_due(self, step: int) -> bool:
        recipe = self.task.recipe
        is_regular = recipe.eval.every > 0 and step % recipe.eval.every == 0
        return bool(self.task.suite) and (step == recipe.steps or is_regular)

    def run(self, step: int, before_best: Callable[[], None]) -> None:
        """The ranks are `failing_together`."""
        ranks, run, suite = self.stop.ranks, self.log.folder, self.task.suite
        assert suite is not None
        progress.enter("eval")
        start, evaluator = time.perf_counter(), Evaluator(self.task, suite)
        about = {"model": str(run.path.resolve()), "step": step, "weights": self.starting_weights}
        about |= how_computed(self.task.recipe) | suite.about
        folder = EvalFolder(run.evals / str(step), about)
        self.log.wait()
        is_new = ranks.on_first(partial(self._make_way, folder, evaluator, step))
        results = evaluator.run(folder, self.loop, self.stop)
        record = {"step": step, "avg": results["mean"]["avg"]}
        record |= {key: results[key] for key in sorted(_OF_A_CONTEST) if key in results}
        if self.task.recipe.eval.keep_best and ranks.on_first(partial(self._is_best, record)):
            before_best()
            with run.writing_model(run.best, ranks.first) as best:
                self.save_model(best)
                if best:
                    (best / BEST_RECORD).write_text(json.dumps(record))
                    run.rescue(run.best, lambda path: (best / path.name).exists())
        self.log.evaluation(step, as_metrics(results), time.perf_counter() - start, is_new)
        stored = f"  (as {grader_of(results)} graded it)" if grader_of(results) != grader_of(about) else ""
        self.log.console.say(
            f"eval {step}  {headline(results)}{stored}", *grading_warnings(results, evaluator.failure)
        )

    def _make_way(self, folder: EvalFolder, evaluator: Evaluator, step: int) -> bool:
        """Whether its scores will be new. Those that a step's metrics may have already are left alone."""
        if not folder.can_serve(keeps_finished=step > 0):
            aside = self.log.folder.keep_aside([folder.path])
            self.log.console.say(f"{folder.path} held something else, now in {aside}")
        if is_new := not (step and folder.results()):
            evaluator.grade_stored(folder)
        return is_new

    def _is_best(self, record: dict[str, Any]) -> bool:
        run = self.log.folder
        best = run.best_record()
        if any(best[key] != record[key] for key in best.keys() & record.keys() & _OF_A_CONTEST):
            discard(earlier := run.path / f"best-{best['step']}")
            self.log.console.say(f"the evaluation has changed, so best/ is now {run.best.rename(earlier)}")
            return True
        return record["avg"] > best.get("avg", -1)
