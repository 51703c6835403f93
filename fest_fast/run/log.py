"""Writes each step down in a thread, while the next one runs."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from ..data.tokens import Codec
from ..distributed.ranks import Ranks
from ..errors import Diverged, InputError
from ..metrics import Meter
from ..recipe.schema import Recipe
from ..records import Sampled
from .callbacks import Callback, call_back
from .console import Console
from .folder import RunFolder
from .health import Health
from .pace import Pace, Plan
from .rollouts import reward_warnings, rollout_metrics, rollout_rows
from .trackers import Trackers


class RunLog:
    """A checkpoint waits for the log, and resuming drops what is past it: so each step is logged once."""

    def __init__(
        self,
        recipe: Recipe,
        ranks: Ranks,
        meter: Meter,
        console: Console,
        codec: Codec,
        done: int,
        plan: Plan,
    ) -> None:
        self.folder, self.console = RunFolder(recipe.out), console
        self._recipe, self._ranks, self._meter, self._codec = recipe, ranks, meter, codec
        self._thread = ThreadPoolExecutor(1, "log")
        self._writing: Future[None] | None = None
        self._warned: set[str] = set()
        self._health, self._pace = Health(), Pace(plan, done, recipe.steps)
        self._last: dict[str, Any] = {}  # the metrics of the last step, with any scores
        for metrics in self.folder.metrics() if ranks.first else ():  # of the steps before a resume
            self._health.note(metrics)
        self._trackers = Trackers(recipe, done, console.say) if ranks.first else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._thread.shutdown()
        if self._trackers:
            self._trackers.close(*failure)

    def start(self, done: int) -> None:
        self.console.start(done, self._recipe.steps)
        self._meter.restart()

    def step(self, number: int, groups: Sampled, asleep_bytes: int) -> None:
        """Stops the run if it has stopped learning."""
        self.wait()
        metrics: dict[str, Any] = {"step": number} | rollout_metrics(groups)
        if taken := self._meter.tally.names() & {*metrics, *self._meter.values}:
            self._ranks.leave_together(InputError(f"the method tallies {min(taken)!r}: that name is a run's"))
        metrics |= self._meter.read(asleep_bytes)
        metrics["peak_memory_gib"] = max(self._ranks.gather(metrics["peak_memory_gib"]))
        if self._ranks.first:
            self._writing = self._thread.submit(self._write, number, groups, metrics)
        self.console.report(metrics)
        self._last = metrics
        new = {kind: warning for kind, warning in reward_warnings(groups).items() if kind not in self._warned}
        self._warned.update(new)
        self.console.say(*new.values(), *self._health.note(metrics), *self._pace.note(metrics))
        if reason := self._ranks.on_first(lambda: self._health.reason_to_stop(number == self._recipe.steps)):
            self._ranks.leave_together(Diverged(reason))

    def evaluation(self, step: int, scores: dict[str, float], seconds: float, is_new: bool) -> None:
        self._ranks.on_first(lambda: self.folder.add_to_last_step(scores, seconds))
        self._last = self._last | scores
        if is_new and self._trackers:
            self._trackers.log(step, scores)
        self._meter.restart()

    def call_back(self, callbacks: Sequence[Callback]) -> bool:
        """On the first rank, with the last step's metrics. Whether the run is to stop."""

        def on_first() -> bool:
            added, stops = call_back(callbacks, self._last)
            if added and self._trackers:
                self.folder.add_to_last_step(added)
                self._trackers.log(self._last["step"], added)
            return stops

        self.wait()
        return self._ranks.on_first(on_first)

    def wait(self) -> None:
        """Until the last step is on the disk."""
        self._ranks.on_first(lambda: self._writing and self._writing.result())

    def _write(self, number: int, groups: Sampled, metrics: dict[str, Any]) -> None:
        settings = self._recipe.log
        if settings.rollouts_every and number % settings.rollouts_every == 0:
            rows = rollout_rows(groups, self._codec.tokenizer, self._recipe)
            self.folder.log_rollouts(number, rows, settings.compress_rollouts)
        self.folder.log_metrics(metrics)
        if self._trackers:
            self._trackers.log(number, metrics)
