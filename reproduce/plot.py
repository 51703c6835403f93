"""The main methods' learning curves, beside every arm's last step."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fest_fast.report.seeds import mean_and_margin

from .tables import Results, last

_COLOURS = {"fest-grpo": "C0", "fest-dpo": "C9", "grpo": "C1", "grpo-g": "C3", "sft": "C2"}
_TITLES = {"avg": "avg@8", "pass": "pass@8", "step_by_step": "answers worked step by step"}


def plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    figure.suptitle(f"Held-out problems: means and 95% intervals over {len(results['seeds'])} seeds")
    axes = figure.subplot_mosaic([[name, "last"] for name in _TITLES])
    for name in _TITLES:
        _curves(axes[name], results, name)
    axes["step_by_step"].set(xlabel="step")
    axes["avg"].legend(fontsize="small", loc="upper left", ncols=3)
    _last_step(axes["last"], results)
    figure.savefig(path, dpi=100)


def _curves(axes: Axes, results: Results, name: str) -> None:
    for arm, own in results["arms"].items():
        if arm in _COLOURS:
            steps, by_step = own["seeds"][0]["steps"], zip(*(s[name] for s in own["seeds"]), strict=True)
            mean, margin = np.transpose([mean_and_margin(values) for values in by_step])
            axes.plot(steps, mean, color=_COLOURS[arm], marker=".", label=arm)
            axes.fill_between(
                steps, mean - margin, mean + margin, color=_COLOURS[arm], alpha=0.15, linewidth=0
            )
    axes.set(title=_TITLES[name], ylim=(0, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _last_step(axes: Axes, results: Results) -> None:
    for arm in sorted(results["arms"], key=lambda arm: sum(last(results, arm, "avg"))):
        values, colour = last(results, arm, "avg"), _COLOURS.get(arm, "0.3")
        label = arm + (" (every demo)" if results["arms"][arm]["shots"] == "all" else "")
        mean, margin = mean_and_margin(values)
        axes.errorbar([mean], [label], xerr=margin, color=colour, marker="o", capsize=3)
        axes.plot(values, [label] * len(values), "|", color=colour, alpha=0.5)
    axes.axvline(results["base"]["forced"], color="0.5", linestyle=":", label="the base, forced to work")
    axes.set(title="avg@8 at the last step; a tick is a seed", xlim=(-0.02, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", alpha=0.2)
    axes.legend(fontsize="small", loc="lower right")
