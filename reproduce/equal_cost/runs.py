"""One arm's run, up to its budget, and the curve that it leaves."""

import json
import time
from pathlib import Path
from typing import Any

from fest_fast import train

from ..design import Settings
from .protocol import SFT_STEPS, Arm

CURVE = "curve.json"
Point = dict[str, float]  # "tokens", "seconds" and "accuracy"


class Budget:
    """A callback that adds up what the steps cost, notes each evaluation, and stops at the limit."""

    def __init__(self, tokens: int) -> None:
        self._limit, self.spent = tokens, {"tokens": 0.0, "seconds": 0.0}
        self._clocks = time.process_time(), time.perf_counter()

    def __call__(self, metrics: dict[str, Any]) -> bool:
        (cpu, wall), self._clocks = self._clocks, (time.process_time(), time.perf_counter())
        # The step's seconds on the CPU, so that other programs do not count. Nor do evaluations.
        self.spent["seconds"] += metrics["seconds"] * (self._clocks[0] - cpu) / (self._clocks[1] - wall)
        self.spent["tokens"] += metrics["tokens"]
        metrics |= {f"spent/{name}": amount for name, amount in self.spent.items()}
        return self.spent["tokens"] >= self._limit


def run_arm(folder: Path, arm: Arm, settings: Settings, tokens: int) -> None:
    budget, curve = Budget(tokens), list[Point]()
    stages = [(arm.method, settings | arm.settings)]
    if arm.after_sft:
        first = settings | {"steps": SFT_STEPS, "eval.every": settings["eval.every"] and SFT_STEPS}
        stages = [("sft", first), (arm.method, stages[0][1] | {"model.path": folder / "sft/final"})]
    for method, flags in stages:
        run = train(method, flags | {"out": folder / method}, callbacks=[budget])
        if not curve and (before := run.path / "evals/0/results.json").exists():
            curve.append(
                {"tokens": 0, "seconds": 0, "accuracy": json.loads(before.read_text())["mean"]["avg"]}
            )
        curve += [
            {"tokens": line["spent/tokens"], "seconds": line["spent/seconds"], "accuracy": line["eval/avg"]}
            for line in run.metrics
            if "eval/avg" in line
        ]
    (folder / CURVE).write_text(json.dumps(curve))
