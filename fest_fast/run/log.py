"""Writes each step down in a thread, while the next one runs."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

from ..distributed.ranks import Ranks
from ..errors import Diverged
from ..metrics import Meter
from ..recipe.schema import LogSettings
from ..records import Sampled
from .console import Console
from .folder import RunFolder
from .health import Health
from .rollouts import reward_warnings, rollout_metrics
from .trackers import Trackers


@dataclass
class RunLog:
    """A checkpoint waits for the log, and resuming drops what is past it: so each step is logged once."""

    ranks: Ranks
    meter: Meter
    folder: RunFolder
    console: Console
    trackers: Trackers
    settings: LogSettings
    rows_of: Callable[[Sampled], Iterable[dict[str, Any]]]
    reward_has_changed: bool = False  # which the next step's line says

    def __enter__(self) -> Self:
        self._thread = ThreadPoolExecutor(1, "log")
        self._writing: Future[None] | None = None
        self._warned: set[str] = set()
        self._health = Health()
        for metrics in self.folder.metrics() if self.folder.writes else ():  # of the steps before a resume
            self._health.note(metrics)
        self._health = self.ranks.gather(self._health)[0]
        self.meter.restart()
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def step(self, number: int, groups: Sampled) -> None:
        self.wait()
        metrics: dict[str, Any] = {"step": number} | rollout_metrics(groups) | self.meter.read()
        if self.reward_has_changed:
            metrics["reward_changed"], self.reward_has_changed = 1, False
        metrics["peak_memory_gib"] = max(self.ranks.gather(metrics["peak_memory_gib"]))
        if self.folder.writes:
            self._writing = self._thread.submit(self._write, number, groups, metrics)
        self.console.report(metrics)
        for kind, warning in reward_warnings(groups).items():
            if kind not in self._warned:
                self._warned.add(kind)
                self.console.say(warning)
        for warning in self._health.note(metrics):
            self.console.say(warning)

    def require_learning(self, is_last_step: bool) -> None:
        if reason := self.ranks.gather(self._health.reason_to_stop(is_last_step))[0]:
            self.ranks.leave_together(Diverged(reason))

    def evaluation(self, step: int, scores: dict[str, float], seconds: float, is_new: bool) -> None:
        with self.ranks.failing_together():
            self.folder.add_to_last_step(scores, seconds)
        if is_new:
            self.trackers.log(step, scores)
        self.meter.restart()

    def wait(self) -> None:
        """Until the last step is on the disk. If that failed, every rank raises."""
        with self.ranks.failing_together():
            if self._writing:
                self._writing.result()

    def _write(self, number: int, groups: Sampled, metrics: dict[str, Any]) -> None:
        if (every := self.settings.rollouts_every) and number % every == 0:
            self.folder.log_rollouts(number, self.rows_of(groups), self.settings.compress_rollouts)
        self.folder.log_metrics(metrics)
        self.trackers.log(number, metrics)
