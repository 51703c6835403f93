"""Which curves the page draws, and their points."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from statistics import fmean

from .axes import Axis, linear_axis, log_axis, step_axis
from .runs import Run

Points = list[tuple[float, float]]
Combine = Callable[[list[float]], float]

_MOST_POINTS = 100
_QUANTILES = 21
_TRAINING = {
    "reward": ("Reward", "mean on the problems"),
    "demos/reward": ("Reward on demo prompts", "mean"),
    "problems/length": ("Length", "tokens a response, on the problems"),
    "problems/entropy": ("Entropy", "nats a token, on the problems"),
    "z": ("z", "mean over pairs of a demo and a rollout"),
    "w": ("w", "sigmoid(-z), the weight on a demo"),
    "lr": ("Learning rate", "AdamW's"),
}
_TERMS = {"grad_norms/problems": "GRPO term alone", "grad_norms/demos": "Demo term alone"}


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    x: Axis
    y: Axis
    lines: dict[Run, Points]
    levels: dict[Run, float] = field(default_factory=dict)  # for an evaluation that belongs to no run
    bands: list[Points] = field(default_factory=list)  # outlines, for a chart of one run
    dots: bool = False
    x_name: str = "step"
    caveat: str = ""


class Charts:
    """Each method gives a section's charts, less those that no run has data for."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        last = max(run.last_step for run in runs)
        evaluated = [each.step or 0 for run in runs if run.trained for each in run.evaluations]
        self._steps = step_axis(max([last, *evaluated]))
        self.without_problems = [
            r for r in runs if r.logged("demos/length") and not r.logged("problems/length")
        ]
        self._z_quantiles = {run: by_step for run in runs if (by_step := _z_quantiles(run))}
        self.steps_a_point = max(ceil(last / _MOST_POINTS), 1)

    def training(self) -> list[Chart]:
        charts = []
        parts = {key: (key, "mean of this part") for run in self._runs for key in run.metric_keys("reward/")}
        for key, (title, note) in ({"reward": _TRAINING["reward"]} | parts | _TRAINING).items():
            lines = self._lines(key, fmean, self._runs)
            # As `reward` does by itself, for a method that uses no problems.
            lines |= self._lines(key.replace("problems/", "demos/"), fmean, self.without_problems)
            if lines:
                charts.append(Chart(title, note, self._steps, linear_axis(_heights(lines)), lines))
        return charts

    def evaluation(self) -> list[Chart]:
        charts = self._scores("eval/avg", "Held-out accuracy", "avg@k, %, mean of the benchmarks")
        charts += self._scores("eval/pass", "Held-out pass@k", "%, mean of the benchmarks")
        if any(each.is_graded for run in self._runs for each in run.evaluations):
            charts += self._scores("eval/reward", "Held-out reward", "mean of the benchmarks", scale=1)
        return charts

    def benchmarks(self) -> list[Chart]:
        keys = [key for run in self._runs for key in run.metric_keys("eval/")]
        keys += [key for run in self._runs for each in run.evaluations for key in each.metrics]
        names = dict.fromkeys(key[len("eval/") : -len("/avg")] for key in keys if key.endswith("/avg"))
        charts = [
            each for name in names if name for each in self._scores(f"eval/{name}/avg", name, "avg@k, %")
        ]
        return charts if len(charts) > 1 else []

    def gradients(self) -> list[Chart]:
        # The largest, since one spike is what makes an update be skipped.
        whole = self._norms({"grad_norms": "Gradient norm"}, max, "largest before clipping")
        extra = self._norms({"extra_grad_norms": "Extra updates"}, max, "largest gradient norm")
        return (
            whole + self._norms(_TERMS, fmean, "mean gradient norm") + [replace(c, dots=True) for c in extra]
        )

    def last_z(self) -> list[Chart]:
        lines = {
            run: [(z, 100 * n / (_QUANTILES - 1)) for n, z in enumerate(by_step[max(by_step)])]
            for run, by_step in self._z_quantiles.items()
        }
        if not lines:
            return []
        x, y = linear_axis([z for points in lines.values() for z, _ in points]), linear_axis([0, 100])
        return [Chart("z at the last step", "% of pairs at or below", x, y, lines, x_name="z")]

    def z_by_run(self) -> list[Chart]:
        charts = []
        for run, by_step in self._z_quantiles.items():
            p5, p25, median, p75, p95 = (
                self._pooled({step: [values[n]] for step, values in by_step.items()}, fmean)
                for n in (1, 5, 10, 15, 19)
            )
            y, bands = linear_axis([z for _, z in p5 + p95]), [p5 + p95[::-1], p25 + p75[::-1]]
            note = "median z, 25-75% and 5-95%"
            charts.append(Chart(run.name, note, self._steps, y, {run: median}, bands=bands))
        return charts

    def _lines(self, key: str, combine: Combine, runs: Sequence[Run]) -> dict[Run, Points]:
        return {run: self._pooled(logged, combine) for run in runs if (logged := run.logged(key))}

    def _pooled(self, logged: dict[int, list[float]], combine: Combine) -> Points:
        """A point for every few steps, at the last of them."""
        pools = defaultdict(list)
        for step in sorted(logged):
            pools[(step - 1) // self.steps_a_point].append(step)
        return [(steps[-1], combine([n for step in steps for n in logged[step]])) for steps in pools.values()]

    def _norms(self, titles: dict[str, str], combine: Combine, note: str) -> list[Chart]:
        """On one log axis, so that the charts can be read against each other."""
        found = {
            title: lines for key, title in titles.items() if (lines := self._lines(key, combine, self._runs))
        }
        y = log_axis([norm for lines in found.values() for norm in _heights(lines) if norm > 0] or [1])
        charts = []
        for title, lines in found.items():
            drawn = {run: [point for point in points if point[1] > 0] for run, points in lines.items()}
            drawn = {run: points for run, points in drawn.items() if points}
            zeros = len(_heights(lines)) - len(_heights(drawn))
            caveat = f"points at 0, which it cannot show: {zeros}" if zeros else ""
            charts.append(Chart(title, f"{note}, log scale", self._steps, y, drawn, caveat=caveat))
        return charts

    def _scores(self, key: str, title: str, note: str, scale: int = 100) -> list[Chart]:
        lines: dict[Run, Points] = {}
        levels, suites = {}, set()
        for run in self._runs:
            scores = {step: values[0] for step, values in run.logged(key).items()}
            # The folders add step 0, and evaluations made afterwards.
            for evaluation in run.tracked_evaluations():
                if (score := evaluation.metrics.get(key)) is not None:
                    scores.setdefault(evaluation.step or 0, score)
                    suites.add(evaluation.suite)
            if scores and run.trained:
                lines[run] = [(step, scale * scores[step]) for step in sorted(scores)]
            elif scores:
                levels[run] = scale * next(iter(scores.values()))
        if not lines:
            return []
        caveat = "not like for like: problems, sampling or graders differ" if len(suites) > 1 else ""
        y = linear_axis([*_heights(lines), *levels.values()])
        return [Chart(title, note, self._steps, y, lines, levels, dots=True, caveat=caveat)]


def _heights(lines: dict[Run, Points]) -> list[float]:
    return [y for points in lines.values() for _, y in points]


def _z_quantiles(run: Run) -> dict[int, list[float]]:
    """The steps at which every quantile was finite."""
    return {step: values for step, values in run.logged("z_quantiles").items() if len(values) == _QUANTILES}
