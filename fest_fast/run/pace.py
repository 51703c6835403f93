"""A run's measured time by phase, beside the plan's, and when it will end."""

from collections import Counter
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from ..terminal import time_unit

# A step's seconds by phase, at a mean length of the responses. Empty for a device whose peaks are unknown.
Plan = Callable[[float], Mapping[str, float]]
_UPDATE = ("old_logprobs", "backward", "optimizer")
_EVERY = 25  # steps


class Pace:
    def __init__(self, plan: Plan, done: int, steps: int) -> None:
        self._plan, self._steps = plan, steps
        self._first = done + 2  # the step before it also compiles and warms up
        self._lately: list[dict[str, Any]] = []

    def note(self, metrics: dict[str, Any]) -> list[str]:
        """A line now and then, on the steps since the last one."""
        step = metrics["step"]
        self._lately += [metrics] * (step >= self._first)
        if not self._lately or step == self._steps or (step != self._first and step % _EVERY):
            return []
        mean: Any = Counter()
        for line in self._lately:
            timed = (key for key in line if key.startswith("seconds") or key.endswith("/length"))
            mean.update({key: line[key] / len(self._lately) for key in timed})
        self._lately = []
        measured = {"sampling": mean["seconds/sample"], "update": sum(mean[f"seconds/{x}"] for x in _UPDATE)}
        measured["host"] = mean["seconds"] - sum(measured.values())
        planned = self._plan(mean["problems/length"] or mean["demos/length"] or 1)
        phases = (
            f"{phase} {seconds:.1f} s" + (f" (planned {planned.get(phase, 0):.1f})" if planned else "")
            for phase, seconds in measured.items()
        )
        left = mean["seconds"] * (self._steps - step)
        (size, unit), end = time_unit(left), datetime.now() + timedelta(seconds=left)
        ending = f"at this pace the run ends in {left / size:.1f} {unit}, on {end:%a %H:%M}"
        return [f"a step takes: {', '.join(phases)}; {ending}"]
