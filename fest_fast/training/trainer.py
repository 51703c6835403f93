"""A run's steps, from its last checkpoint to its end or to a signal."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from ..data.streams import Streams
from ..distributed.signals import Stop
from ..errors import Diverged, Stopped
from ..evaluation.during_training import TrainingEvaluation
from ..progress import progress
from ..records import Sampled
from ..rollout.sampler import Sampler
from ..run.checkpoints import Checkpoints
from ..run.log import RunLog
from .learner import Learner


@dataclass
class Trainer:
    streams: Streams
    sampler: Sampler
    learner: Learner
    evaluation: TrainingEvaluation | None
    checkpoints: Checkpoints
    log: RunLog
    stop: Stop

    def step(self, number: int) -> Sampled:
        """The algorithm of docs/method.md."""
        prompts = self.streams.at(number)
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

    def run(self, done: int, steps: int) -> None:
        self.log.console.start(done)
        self._evaluate(done)
        for number in range(done + 1, steps + 1):
            progress.step = number
            with self._saving_on_failure(number - 1):
                groups = self.step(number)
            self.log.step(number, groups)
            self.log.require_learning(is_last_step=number == steps)
            self.checkpoints.require_no_failure()
            if self.checkpoints.is_due(number):
                self._save(number)
            self._evaluate(number)
        self.log.wait()
        self.checkpoints.wait()
        self.learner.require_finite_weights()

    def _save(self, done: int) -> None:
        self.log.wait()  # a checkpoint is never ahead of the log
        self.learner.require_finite_weights()
        self.checkpoints.save(done)

    def _evaluate(self, done: int) -> None:
        if self.evaluation and self.evaluation.is_due(done):
            with self._saving_on_failure(done):
                self.evaluation.run(done, before_best=partial(self._secure, done))

    def _secure(self, done: int) -> None:
        """Were that step lost and made again differently, best/ would leave the run with it."""
        if self.checkpoints.settings.every:
            self._save(done)
            self.checkpoints.wait()

    @contextmanager
    def _saving_on_failure(self, done: int) -> Iterator[None]:
        """Saving takes every rank, and weights that are between two steps."""
        ranks, unheard = self.stop.ranks, self.log.console.unheard
        try:
            if unheard:
                self.stop.request(signal.SIGPIPE)
            yield
        except Stopped as stopped:
            self._save(done)
            self.checkpoints.wait()
            stopped.progress = f"step {done} is saved" if done else "no step was made"
            if unheard and stopped.name == "SIGPIPE":
                stopped.name = f"its output ({unheard})"
            raise
        except Diverged:
            raise
        except Exception:
            if not self.learner.is_updating and (ranks.count == 1 or ranks.leaving_together):
                self._save(done)
                self.checkpoints.wait()
            raise
