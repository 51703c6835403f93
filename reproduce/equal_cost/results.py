"""The results as a table for each task, and one plot."""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from fest_fast.report.seeds import mean_and_margin, value_at

from ..tables import Results, gain, interval, markdown, percent

_COSTS = {"tokens": "tokens sampled or imitated", "seconds": "seconds on one core"}


def tables(results: Results) -> dict[str, str]:
    parts = {name: _table(task) for name, task in results["tasks"].items()}
    minutes = sum(task["cpu_seconds"] for task in results["tasks"].values()) / 60
    return parts | {"cost": f"The runs took {minutes:.0f} CPU-minutes ({results['hardware']})."}


def plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    grid = figure.subplots(len(_COSTS), len(results["tasks"]), sharey="col", squeeze=False)
    for column, (name, task) in zip(grid.T, results["tasks"].items(), strict=True):
        column[0].set_title(name)
        for axes, (cost, label) in zip(column, _COSTS.items(), strict=True):
            spent = np.linspace(0, _budget(task, cost), 41)
            for arm in task["arms"]:
                mean, margin = np.transpose([mean_and_margin(_at(task, arm, cost, x)) for x in spent])
                (line,) = axes.plot(spent, mean, label=arm)
                axes.fill_between(
                    spent, mean - margin, mean + margin, color=line.get_color(), alpha=0.12, lw=0
                )
            axes.set(xlabel=label, xlim=(0, spent[-1]))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.supylabel("held-out accuracy, with 95% intervals over seeds", fontsize="medium")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(path, dpi=90)


def _table(task: dict[str, Any]) -> str:
    scores = {
        cost: {arm: _at(task, arm, cost, _budget(task, cost)) for arm in task["arms"]} for cost in _COSTS
    }
    header = ["", f"at {task['tokens']:,} tokens", "less GRPO's", "less FEST-GRPO's"]
    rows = [[*header, f"at {_budget(task, 'seconds'):.1f} s", "less GRPO's", "rate", "at each rate tried"]]
    for arm, own in task["arms"].items():
        by_tokens, by_seconds = ([interval(x[arm]), gain(x[arm], x["grpo"])] for x in scores.values())
        over_fest = gain(scores["tokens"][arm], scores["tokens"]["fest-grpo"])
        tuning = [f"{own['rate']:g}", ", ".join(map(percent, own["tried"]))]
        rows.append([f"`{arm}`", *by_tokens, over_fest, *by_seconds, *tuning])
    before = _at(task, "grpo", "tokens", 0)
    return f"The base model scores {percent(fmean(before))}. Over {len(before)} seeds:\n\n{markdown(rows)}"


def _budget(task: dict[str, Any], cost: str) -> float:
    """In seconds, the most that every run has reached."""
    ends = (curve[-1][cost] for own in task["arms"].values() for curve in own["curves"])
    return task["tokens"] if cost == "tokens" else min(ends)


def _at(task: dict[str, Any], arm: str, cost: str, spent: float) -> list[float]:
    """Each seed's accuracy."""
    curves = ([(point[cost], point["accuracy"]) for point in curve] for curve in task["arms"][arm]["curves"])
    return [accuracy for curve in curves if (accuracy := value_at(curve, spent)) is not None]
