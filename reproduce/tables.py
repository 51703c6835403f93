"""The results as Markdown tables, for the terminal and for the docs."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from fest_fast.report.seeds import difference, mean_and_margin

from .design import Settings

Results = dict[str, Any]


def of_the_reproduction(results: Results, tuning: Results) -> dict[str, str]:
    return {
        "comparison": comparison(results),
        "base": _base(results["base"]),
        "terms": _terms(results),
        "tuning": markdown(
            [
                ["", "chosen"],
                *([f"`{name}`", _point(own["chosen"])] for name, own in tuning["methods"].items()),
            ]
        ),
    }


def page_with(page: str, parts: dict[str, str]) -> str:
    """Replaces what stands between each `<!-- name -->` of `parts` and the next `<!-- end -->`."""
    return re.sub(
        rf"<!-- ({'|'.join(parts)}) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{parts[found[1]]}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


def last(results: Results, arm: str, figure: str) -> list[float]:
    """At the last step, for each seed."""
    return [seed[figure][-1] for seed in results["arms"][arm]["seeds"]]


def comparison(results: Results) -> str:
    figures, grpo = ("avg", "pass", "step_by_step"), results["arms"]["grpo"]["seeds"]
    rows = [
        ["", "avg@8", "pass@8", "step by step", "avg@8 less GRPO's", "avg@8 less FEST-GRPO's"],
        ["the base model", *(interval([seed[figure][0] for seed in grpo]) for figure in figures), "", ""],
    ]
    scores = {arm: last(results, arm, "avg") for arm in results["arms"]}
    for arm in scores:
        own = [interval(last(results, arm, figure)) for figure in figures]
        gains = [gain(scores[arm], scores[other]) for other in ("grpo", "fest-grpo")]
        rows.append([f"`{arm}`", *own, *gains])
    return f"{markdown(rows)}\n\n{_cost(results)}"


def tuning_table(tuning: Results) -> str:
    rows = [["", "chosen", "avg@8 at each point of the grid"]]
    for method, own in tuning["methods"].items():
        scores = ", ".join(percent(fmean(row["avg"])) for row in own["grid"])
        rows.append([f"`{method}`", _point(own["chosen"]), scores])
    return f"{markdown(rows)}\n\n{_cost(tuning)}"


def _base(base: Results) -> str:
    by_operation = ", ".join(
        f"`{name}` {100 * x:.0f}" for name, x in base["single_step_by_operation"].items()
    )
    return markdown(
        [
            [f"the base model, of {base['parameters']:,} parameters", "%"],
            ["starts to work step by step, at temperature 1", percent(base["starts_to_work"])],
            ["right when it guesses", percent(base["guessing"])],
            ["right when `<think>` is written for it: avg@8", percent(base["forced"])],
            ["the same, pass@8", percent(base["forced_pass"])],
            ["a single step's likeliest value is right", percent(base["single_step"])],
            ["the same, by operation", by_operation],
        ]
    )


def _terms(results: Results) -> str:
    keys = ("z_range", "w", "grad_norms/demos", "grad_norms/problems")
    rows = [["", "range of z in a step", "mean w", "demo term's gradient norm", "GRPO term's"]]
    for arm, own in results["arms"].items():
        seeds = own["seeds"]
        if "grad_norms/demos" in seeds[0] or "-beta-" in arm:
            cells = [f"{fmean(seed[key] for seed in seeds):.2g}" if key in seeds[0] else "" for key in keys]
            rows.append([f"`{arm}`", *cells])
    return markdown(rows)


def gain(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Paired by seed, which fixes the shots and the problems' order. Bold if its interval excludes 0."""
    if ours is theirs:
        return ""
    mean, margin = difference(ours, theirs)
    text = f"{100 * mean:+.1f} ± {100 * margin:.1f}"
    return f"**{text}**" if abs(mean) > margin else text


def _cost(stage: Results) -> str:
    wall = stage["wall_seconds"]
    took = "" if wall is None else f", and {wall / 60:.0f} minutes with {stage['workers']} workers"
    return f"This took {stage['cpu_seconds'] / 60:.0f} CPU-minutes{took} ({stage['hardware']})."


def _point(point: Settings) -> str:
    return ", ".join(f"`{key}` {value}" for key, value in point.items())


def interval(values: Sequence[float]) -> str:
    return " ± ".join(map(percent, mean_and_margin(values)))


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def markdown(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])
