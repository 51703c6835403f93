"""From graded responses to each benchmark's scores and their unweighted mean."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import isclose
from statistics import fmean
from typing import Any

from ..records import Verdict, mean_parts
from ..verifier.advice import right_at_warning
from .statistics import interval, pass_at

Results = dict[str, Any]


def score(rows: Iterable[dict[str, Any]], samples: int) -> Results:
    right: dict[str, Counter[str]] = defaultdict(Counter)
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    verdicts: dict[str, list[Verdict]] = defaultdict(list)
    for row in rows:
        verdict = Verdict(row["correct"], row["decided_by"], row["reward"], parts=row.get("parts", {}))
        verdicts[row["benchmark"]].append(verdict)
        right[row["benchmark"]][row["problem_id"]] += int(row["correct"])
        total = totals[row["benchmark"]]
        total.update(length=row["tokens"], cut_off=row["cut_off"], ungraded=verdict.failed)
        if "dialogue" in row:
            roles = Counter(message["role"] for message in row["dialogue"])
            failed = row["decided_by"] == "environment"
            total.update(turns=roles["assistant"], tool_calls=roles["tool"], environment_failed=failed)
    counts = {name: list(by_problem.values()) for name, by_problem in right.items()}
    benchmarks = {
        name: {
            "problems": len(each),
            **_summary([each], samples),
            **_rewards([verdicts[name]]),
            **{key: total / (len(each) * samples) for key, total in totals[name].items()},
            "right": right[name],
        }
        for name, each in counts.items()
    }
    return {
        "mean": _summary(list(counts.values()), samples) | _rewards(list(verdicts.values())),
        "benchmarks": benchmarks,
    }


def as_metrics(results: Results) -> dict[str, float]:
    named = {"eval": results["mean"]} | {f"eval/{name}": x for name, x in results["benchmarks"].items()}
    each = (
        (name, key, scores.get(key)) for name, scores in named.items() for key in ("avg", "pass", "reward")
    )
    return {f"{name}/{key}": value for name, key, value in each if value is not None}


def is_graded(results: Results) -> bool:
    """Whether the mean reward says more than avg@k. Results from earlier releases have none."""
    return any(
        x.get("reward") is not None and not isclose(x["reward"], x["avg"])
        for x in results["benchmarks"].values()
    )


def headline(results: Results) -> str:
    cells = [f"{key}@{results['samples']} {_cell(results['mean'], key)}" for key in ("avg", "pass")]
    return "  ".join(
        cells + [f"{name} {mean:.3f}" for name, mean in _reward_columns(results, results["mean"]).items()]
    )


def table(results: Results) -> list[str]:
    """In per cent, each with its 95% interval."""
    k, benchmarks = results["samples"], results["benchmarks"]
    rows = [["benchmark", "problems", f"avg@{k} % (95%)", f"pass@{k} % (95%)", "tokens", "cut off"]]
    for name, x in benchmarks.items():
        sizes = [f"{x['length']:,.0f}", f"{x['cut_off']:.1%}"]
        rows.append([name, f"{x['problems']:,}", _cell(x, "avg"), _cell(x, "pass"), *sizes])
    rows.append(["mean", "", _cell(results["mean"], "avg"), _cell(results["mean"], "pass"), "", ""])
    rows[0] += (names := list(_reward_columns(results, results["mean"])))
    for row, scores in zip(rows[1:], [*benchmarks.values(), results["mean"]], strict=True):
        means = _reward_columns(results, scores)
        row += [f"{means[name]:.3f}" if name in means else "" for name in names]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]


def grading_warnings(results: Results, failure: str = "") -> list[str]:
    mean = results["mean"]
    lowest, highest = mean.get("reward_range", (0, 0))
    misread = right_at_warning(lowest, highest, mean["avg"])
    kinds = [("ungraded", "grading", failure), ("environment_failed", "the environment", "")]
    return ([misread] if misread else []) + [
        f"warning: {what} failed for {x[key]:.1%} of the responses to {name}, which count as wrong: "
        + (reason or 'see "failure" in responses.jsonl')
        for name, x in results["benchmarks"].items()
        for key, what, reason in kinds
        if x.get(key)
    ]


def _rewards(benchmarks: list[list[Verdict]]) -> Results:
    """Unweighted means over the benchmarks, as the other scores are."""
    means = [Verdict(False, "", fmean(v.reward for v in each), parts=mean_parts(each)) for each in benchmarks]
    given = [v.reward for each in benchmarks for v in each if not v.failed and v.decided_by != "environment"]
    return {
        "reward": fmean(mean.reward for mean in means),
        "reward_range": [min(given, default=0), max(given, default=0)],
        "parts": mean_parts(means),
    }


def _reward_columns(results: Results, scores: Results) -> dict[str, float]:
    parts = {f"reward/{name}": mean for name, mean in scores.get("parts", {}).items()}
    return ({"reward": scores["reward"]} if is_graded(results) else {}) | parts


def _summary(benchmarks: list[list[int]], samples: int) -> Results:
    """From how many of each problem's samples were right. avg@k is pass@1."""

    def at(k: int) -> list[list[float]]:
        return [[pass_at(k, right, samples) for right in counts] for counts in benchmarks]

    ks = sorted({2**power for power in range(samples.bit_length())} | {samples})
    means = {str(k): fmean(map(fmean, at(k))) for k in ks}
    return {
        "avg": means["1"],
        "avg_interval": interval(at(1)),
        "pass": means[str(samples)],
        "pass_interval": interval(at(samples)),
        "pass_at": means,
    }


def _cell(scores: Results, key: str) -> str:
    low, high = scores[f"{key}_interval"]
    return f"{100 * scores[key]:.1f} ({100 * low:.1f} to {100 * high:.1f})"
