"""Which curves the page draws, and their points."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import ceil, isfinite, nan
from statistics import fmean

from .axes import Axis, cost_axis, linear_axis, log_axis
from .evaluations import have_other_rewards
from .groups import SeedGroup
from .runs import Run
from .seeds import value_at

Points = list[tuple[float, float]]  # a height of NaN is a gap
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
    "loops_cut": ("Loops cut", "responses ended for repeating themselves"),
}
_TERMS = {"grad_norms/problems": "GRPO term alone", "grad_norms/demos": "Demo term alone"}
# Where any other metric goes: the first section whose pattern fits. Those of "" are drawn apart, or tabled.
_SECTIONS = {
    "": r"step|(eval|reward)/.*|seconds(/.*)?|(extra_)?grad_norms.*|problems/reward|[zw]_(min|max|quantiles)",
    "conversations": r"((problems|demos)/)?(turns|tool_(calls|failures|seconds)|environment_failures)",
    "details": r"(problems|demos|verifier)/.*|tokens|logprob_gap|skipped_updates|queue|preemptions"
    r"|drafts_accepted|reward_changed|left_out|grad_vocab|micro_batch_tokens|peak_memory_gib",
    "own": r"(?s).*",
}


@dataclass(frozen=True)
class Curve:
    of: Run | SeedGroup
    points: Points
    bands: list[Points] = field(default_factory=list)  # outlines

    def pieces(self) -> list[Points]:
        return [list(piece) for drawn, piece in groupby(self.points, lambda x: isfinite(x[1])) if drawn]


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    x: Axis
    y: Axis
    curves: list[Curve]
    x_name: str
    levels: dict[Run, float] = field(default_factory=dict)  # for an evaluation that belongs to no run
    dots: bool = False
    caveat: str = ""


class Charts:
    """Each method gives a section's charts, less those that no run has data for."""

    def __init__(self, groups: Sequence[SeedGroup], axis: str) -> None:
        self._groups, self._axis = groups, axis
        self._runs = runs = [run for group in groups for run in group.runs]
        ends = [(run, run.last_step) for run in runs]
        ends += [(run, each.step or 0) for run in runs if run.trained for each in run.evaluations]
        self._x = cost_axis(max(filter(isfinite, (run.cost(step) for run, step in ends))), axis != "hours")
        self.without_problems = [
            r for r in runs if r.logged("demos/length") and not r.logged("problems/length")
        ]
        self._z_quantiles = {run: by_step for run in runs if (by_step := _z_quantiles(run))}
        self.steps_a_point = max(ceil(max(run.last_step for run in runs) / _MOST_POINTS), 1)
        self._keys = list(dict.fromkeys(key for run in runs for key in run.metric_keys("")))

    def training(self) -> list[Chart]:
        parts = {key: (key, "mean of this part") for key in self._keys if key.startswith("reward/")}
        return self._metrics({"reward": _TRAINING["reward"]} | parts | _TRAINING) + self.others("own")

    def others(self, section: str) -> list[Chart]:
        rows = [row for run in self._runs for row in run.metrics.values()]
        keys = [key for key in self._keys if key not in _TRAINING and _section(key) == section]
        return self._metrics({key: (key, "") for key in keys if all(_is_numeric(x.get(key)) for x in rows)})

    def evaluation(self) -> list[Chart]:
        charts = self._scores("eval/avg", "Held-out accuracy", "avg@k, %, mean of the benchmarks")
        charts += self._scores("eval/pass", "Held-out pass@k", "%, mean of the benchmarks")
        if any(each.is_graded for run in self._runs for each in run.evaluations):
            charts += self._scores("eval/reward", "Held-out reward", "mean of the benchmarks", scale=1)
        return charts

    def benchmarks(self) -> list[Chart]:
        keys = [key for key in self._keys if key.startswith("eval/")]
        keys += [key for run in self._runs for each in run.evaluations for key in each.metrics]
        names = dict.fromkeys(key[len("eval/") : -len("/avg")] for key in keys if key.endswith("/avg"))
        charts = [
            each for name in names if name for each in self._scores(f"eval/{name}/avg", name, "avg@k, %")
        ]
        return charts if len(charts) > 1 else []

    def gradients(self) -> list[Chart]:
        whole = self._norms({"grad_norms": "Gradient norm"}, _largest, "largest before clipping")
        extra = self._norms({"extra_grad_norms": "Extra updates"}, _largest, "largest gradient norm")
        terms = self._norms(_TERMS, fmean, "mean gradient norm")
        return whole + terms + [replace(chart, dots=True) for chart in extra]

    def last_z(self) -> list[Chart]:
        lines = {
            run: [(z, 100 * n / (_QUANTILES - 1)) for n, z in enumerate(by_step[max(by_step)])]
            for run, by_step in self._z_quantiles.items()
        }
        if not lines:
            return []
        x, y = linear_axis([z for points in lines.values() for z, _ in points]), linear_axis([0, 100])
        return [Chart("z at the last step", "% of pairs at or below", x, y, _each(lines), "z")]

    def z_by_run(self) -> list[Chart]:
        charts = []
        for run, by_step in self._z_quantiles.items():
            p5, p25, median, p75, p95 = (
                self._pooled(run, {step: [values[n]] for step, values in by_step.items()}, fmean)
                for n in (1, 5, 10, 15, 19)
            )
            y, bands = linear_axis([z for _, z in p5 + p95]), [p5 + p95[::-1], p25 + p75[::-1]]
            note = "median z, 25-75% and 5-95%"
            charts.append(Chart(run.name, note, self._x, y, [Curve(run, median, bands)], self._axis))
        return charts

    def _metrics(self, titles: dict[str, tuple[str, str]]) -> list[Chart]:
        charts = []
        for key, (title, note) in titles.items():
            lines = self._lines(key, _mean, self._runs)
            if key in _TRAINING:  # as `reward` does by itself, for a method that uses no problems
                lines |= self._lines(key.replace("problems/", "demos/"), _mean, self.without_problems)
            if heights := _heights(lines):
                charts.append(self._chart(title, note, linear_axis(heights), lines))
        return charts

    def _chart(self, title: str, note: str, y: Axis, lines: dict[Run, Points]) -> Chart:
        curves = [curve for group in self._groups for curve in _over_seeds(group, lines)]
        return Chart(title, note, self._x, y, curves, self._axis)

    def _lines(self, key: str, combine: Combine, runs: Sequence[Run]) -> dict[Run, Points]:
        lines = {run: self._pooled(run, run.logged(key), combine) for run in runs}
        return {run: points for run, points in lines.items() if _heights({run: points})}

    def _pooled(self, run: Run, logged: dict[int, list[float]], combine: Combine) -> Points:
        """A point for every few steps, at the last of them."""
        pools = defaultdict(list)
        for step in sorted(logged):
            pools[(step - 1) // self.steps_a_point].append(step)
        return [(run.cost(x[-1]), combine([n for step in x for n in logged[step]])) for x in pools.values()]

    def _norms(self, titles: dict[str, str], combine: Combine, note: str) -> list[Chart]:
        """On one log axis, to be read against each other. Run by run, since a mean would hide a spike."""
        found = {
            title: lines for key, title in titles.items() if (lines := self._lines(key, combine, self._runs))
        }
        y = log_axis([norm for lines in found.values() for norm in _heights(lines) if norm > 0] or [1])
        charts = []
        for title, lines in found.items():
            drawn = {run: [(x, n if n > 0 else nan) for x, n in points] for run, points in lines.items()}
            gaps = sum(map(len, drawn.values())) - len(_heights(drawn))
            caveat = f"gaps, where it is 0 or not finite: {gaps}" if gaps else ""
            chart = Chart(title, f"{note}, log scale", self._x, y, _each(drawn), self._axis, caveat=caveat)
            charts.append(chart)
        return charts

    def _scores(self, key: str, title: str, note: str, scale: int = 100) -> list[Chart]:
        lines: dict[Run, Points] = {}
        levels, drawn = {}, []
        for run in self._runs:
            scores = {step: values[0] for step, values in run.finite(key).items()}
            # The folders add step 0, and evaluations made afterwards.
            for evaluation in run.tracked_evaluations():
                if (score := evaluation.metrics.get(key)) is not None:
                    scores.setdefault(evaluation.step or 0, score)
                    drawn.append(evaluation)
            points = [(run.cost(step), scale * scores[step]) for step in sorted(scores)]
            if run.trained and (points := [point for point in points if isfinite(point[0])]):
                lines[run] = points
            elif points:
                levels[run] = scale * next(iter(scores.values()))
        if not lines:
            return []
        differ = len({each.suite for each in drawn}) > 1 or have_other_rewards(drawn)
        caveat = "not like for like: problems, sampling or graders differ" if differ else ""
        y = linear_axis([*_heights(lines), *levels.values()])
        return [replace(self._chart(title, note, y, lines), levels=levels, dots=True, caveat=caveat)]


def _over_seeds(group: SeedGroup, lines: dict[Run, Points]) -> list[Curve]:
    """The mean and the range over the costs that all the seeds cover, and beyond them each by itself."""
    own = {run: lines[run] for run in group.runs if run in lines}
    start = max((points[0][0] for points in own.values()), default=0)
    end = min((points[-1][0] for points in own.values()), default=0)
    if len(own) < 2 or start > end:
        return _each(own)
    xs = sorted({min(max(x, start), end) for x, _ in next(iter(own.values()))})
    at = {x: [_at(points, x) for points in own.values()] for x in xs}
    curves = [mean := Curve(group, [(x, fmean(at[x])) for x in xs])]
    for piece in mean.pieces():  # not an interval: that of two or three seeds would fill the chart
        mean.bands.append([(x, min(at[x])) for x, _ in piece] + [(x, max(at[x])) for x, _ in piece[::-1]])
    for run, points in own.items():
        before, after = [x for x in points if x[0] < start], [x for x in points if x[0] > end]
        ends = [*before, (start, _at(points, start))], [(end, _at(points, end)), *after]
        curves += [Curve(run, each) for each in ends if each[1:]]
    return curves


def _at(points: Points, x: float) -> float:
    return nan if (value := value_at(points, x)) is None else value


def _section(key: str) -> str:
    return next(section for section, pattern in _SECTIONS.items() if re.fullmatch(pattern, key))


def _each(lines: dict[Run, Points]) -> list[Curve]:
    return [Curve(run, points) for run, points in lines.items()]


def _heights(lines: dict[Run, Points]) -> list[float]:
    return [y for points in lines.values() for _, y in points if isfinite(y)]


def _mean(values: Iterable[float]) -> float:
    return fmean([*filter(isfinite, values)] or [nan])


def _largest(norms: list[float]) -> float:
    """One spike is what makes an update be skipped, and a norm that is not finite is the largest of all."""
    return max(norms) if all(map(isfinite, norms)) else nan


def _is_numeric(value: object) -> bool:
    return all(n is None or type(n) in (int, float) for n in (value if isinstance(value, list) else [value]))


def _z_quantiles(run: Run) -> dict[int, list[float]]:
    """The steps at which every quantile was finite."""
    return {step: values for step, values in run.finite("z_quantiles").items() if len(values) == _QUANTILES}
