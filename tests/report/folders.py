"""Folders in the documented formats, with figures chosen so that a test knows what the page must say."""

import json
from statistics import fmean

from fest_fast.evaluation.statistics import interval


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_run(folder, metrics=({"reward": 0.5},), **settings):
    write_lines(folder / "metrics.jsonl", [{"step": step, **row} for step, row in enumerate(metrics, 1)])
    settings = {"method": "fest-grpo", "steps": len(metrics), "seed": 0, "out": str(folder), **settings}
    (folder / "recipe.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
    return folder


def write_evaluation(folder, benchmarks, samples=4, ungraded=0.0, **changes):
    """`benchmarks` has each problem's count of right samples, as a list or by its id."""
    rights = {
        name: right if isinstance(right, dict) else {f"p{n}": count for n, count in enumerate(right)}
        for name, right in benchmarks.items()
    }

    def scores(chosen):
        avg = [[count / samples for count in right.values()] for right in chosen]
        passed = [[float(count > 0) for count in right.values()] for right in chosen]
        return {
            "avg": fmean(map(fmean, avg)),
            "avg_interval": interval(avg),
            "pass": fmean(map(fmean, passed)),
            "pass_interval": interval(passed),
        }

    totals = {"length": 12.5, "cut_off": 0.25, "ungraded": ungraded}
    results = {
        "format": 1,
        "model": "a-model",
        "step": int(folder.name.split("-")[0]) if folder.parent.name == "evals" else None,
        "suite": "a-suite",
        "samples": samples,
        "temperature": 0.6,
        "max_tokens": 64,
        "reward": "math",
        "benchmarks": {
            name: {"problems": len(right), **scores([right]), **totals, "right": right}
            for name, right in rights.items()
        },
        "mean": scores(rights.values()),
    }
    write_lines(folder / "results.json", [results | changes])
    return folder


def write_seeds(folder, rights, seeds=range(9), line=None, **settings):
    """A run of two steps for each of `rights`: how many of 100 samples it ends with right, from none."""
    runs = []
    for seed, right in zip(seeds, rights, strict=False):
        metrics = [{"reward": step * right / 100, **(line or {})} for step in (1, 2)]
        runs.append(
            write_run(folder / f"seed-{seed}", metrics, **{"method": folder.name} | settings, seed=seed)
        )
        for step, count in ((0, 0), (2, right)):
            write_evaluation(runs[-1] / f"evals/{step}", {"sums": [count, count]}, samples=100)
    return runs


def rollout_group(number, responses, stream="problems", prompt="a prompt"):
    """`responses` has each one's reward."""
    common = {"stream": stream, "update": 0, "group": number, "answer": "7", "prompt_ids": [1]}
    rows = [{**common, "response": text, "reward": reward} for text, reward in responses.items()]
    return [{**rows[0], "prompt": prompt}, *rows[1:]]
