"""A run's steps, from its last checkpoint to its end or to a signal."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from ..distributed.signals import Stop
from ..errors import Diverged, Stopped
from ..evaluation.during_training import TrainingEvaluation
from ..progress import progress
from ..records import Sampled
from ..rollout.sampler import Sampler
from ..run.callbacks import Callback
from ..run.checkpoints import Checkpoints
from ..run.log import RunLog
from .inputs import Inputs
from .learner import Learner


@dataclass
class Trainer:
    inputs: Inputs
    sampler: Sampler
    learner: Learner
    evaluation: TrainingEvaluation
    checkpoints: Checkpoints
    log: RunLog
    stop: Stop

    def step(self, number: int) -> Sampled:
        """The algorithm of docs/method.md."""
        prompts = self.inputs.streams.at(number)
        groups = self.sampler.sample(number, prompts)
        self.learner.score_while_grading(groups)
        groups = self.sampler.grade(number, groups)
        updates = self.learner.split(number, groups)
        self.learner.score_old(updates)
        for update in updates:
            self.learner.update(number, update)
        self.learner.after_step(number, groups)
        self.sampler.remember(groups)
        return groups

    def run(self, done: int, callbacks: Sequence[Callback] = ()) -> None:
        self.log.start(done)
        if self.evaluation.is_due(done):
            self._evaluate(done)
        if self.inputs.reward_has_changed:
            self.learner.meter.values["reward_changed"] = 1
        for number in range(done + 1, self.inputs.recipe.steps + 1):
            progress.step = number
            with self._saving_on_failure(number - 1):
                groups = self.step(number)
            with self.stop.ranks.failing_together():
                self.log.step(number, groups, self.sampler.loop.engine.asleep_bytes)
                self.checkpoints.require_no_failure()
                if self.checkpoints.is_due(number):
                    self._save(number)
            if self.evaluation.is_due(number):
                self._evaluate(number)
            if callbacks and self._is_stopped_by(callbacks, number):
                self._end_early(number)
                break
        with self.stop.ranks.failing_together():
            self.log.wait()
            self.checkpoints.wait()
            self.learner.require_finite_weights()

    def _save(self, done: int) -> None:
        self.log.wait()  # a checkpoint is never ahead of the log
        self.learner.require_finite_weights()
        self.checkpoints.save(done)

    def _save_now(self, done: int) -> None:
        with self.stop.ranks.failing_together():
            self._save(done)
            self.checkpoints.wait()

    def _keep(self, done: int) -> None:
        if self.checkpoints.settings.every:
            self._save_now(done)

    def _evaluate(self, done: int) -> None:
        with self._saving_on_failure(done), self.stop.ranks.failing_together():
            # Were this step lost and made again differently, best/ would leave the run with it.
            self.evaluation.run(done, before_best=partial(self._keep, done))

    def _is_stopped_by(self, callbacks: Sequence[Callback], done: int) -> bool:
        with self._saving_on_failure(done), self.stop.ranks.failing_together():
            return self.log.call_back(callbacks)

    def _end_early(self, done: int) -> None:
        """As the last step would have: saved, and evaluated."""
        self.log.console.say(f"a callback has stopped the run after step {done}")
        self._save_now(done)
        if self.evaluation.task.suite and not self.evaluation.is_due(done):
            self._evaluate(done)

    @contextmanager
    def _saving_on_failure(self, done: int) -> Iterator[None]:
        """Saving takes every rank, and weights that are between two steps."""
        ranks, unheard = self.stop.ranks, self.log.console.unheard
        try:
            if unheard:
                self.stop.request(signal.SIGPIPE)
            yield
        except Stopped as stopped:
            self._save_now(done)
            stopped.progress = f"step {done} is saved" if done else "no step was made"
            if unheard and stopped.name == "SIGPIPE":
                stopped.name = f"its output ({unheard})"
            raise
        except Diverged:
            raise
        except Exception:
            if not self.learner.is_updating and (ranks.count == 1 or ranks.leaving_together):
                self._save_now(done)
            raise
