"""How often each built-in grader is wrong, on the published files."""

import json
from pathlib import Path
from typing import Any

from fest_fast.data.examples import Example, problem_key, read_source
from fest_fast.data.files import read_rows
from fest_fast.own_code import Named
from fest_fast.recipe.schema import Recipe, RewardSettings
from fest_fast.records import Response
from fest_fast.verifier import Verdict
from fest_fast.verifier.grader import Grader, resolve_grading

from .idle_policies import best_scores, commonest_golds_score

GRADERS = ("math", "math-strict", "math-verify")
_LABELS = Path(__file__).with_name("grader_labels.json")


def disagreements(verdicts: dict[str, list[Verdict]]) -> dict[str, Any]:
    """On the published responses where "math" and "math-verify" differ."""
    stored = json.loads(_LABELS.read_text())
    labels = dict.fromkeys(stored["right"], True) | dict.fromkeys(stored["wrong"], False)
    pairs = enumerate(zip(verdicts["math"], verdicts["math-verify"], strict=True), 1)
    rows = [number for number, (ours, theirs) in pairs if ours.correct != theirs.correct]
    known = [number for number in rows if number in labels]
    return {
        "rows": len(rows),
        "labelled_right": sum(labels[number] for number in known),
        "unlabelled": [number for number in rows if number not in labels],
        **{
            name: {
                "false_accepts": [n for n in known if each[n - 1].correct and not labels[n]],
                "false_refusals": [n for n in known if labels[n] and not each[n - 1].correct],
            }
            for name, each in verdicts.items()
        },
    }


def hard_cases(grader: Grader, shared: Path) -> dict[str, int]:
    rows = [row for _, row in read_rows(shared / "verifier/hardverify-math.jsonl")]
    asked = [{key: row[key] for key in ("problem", "answer")} for row in rows]
    examples = read_source(Named("hard cases", asked)).examples
    return {
        f"{label}_accepted": _accepted(grader, [rf"\boxed{{{row[label]}}}" for row in rows], examples)
        for label in ("right", "wrong")
    }


def problem_sets(shared: Path) -> dict[str, list[Example]]:
    paths = sorted(path for path in (shared / "data").rglob("*") if path.suffix in (".jsonl", ".parquet"))
    read = {path.name: read_source(str(path)).examples for path in paths}
    return {name: list({problem_key(x.problem): x for x in each}.values()) for name, each in read.items()}


def on_a_set(grader: Grader, examples: list[Example], with_policies: bool) -> dict[str, Any]:
    worked = [example for example in examples if example.demo]
    boxed = [rf"\boxed{{{example.answer}}}" for example in examples]
    figures = {
        "problems": len(examples),
        "golds_that_fail_against_themselves": len(examples) - _accepted(grader, boxed, examples),
        "solutions": len(worked),
        "solutions_refused": len(worked) - _accepted(grader, [example.demo for example in worked], worked),
    }
    if not with_policies:
        return figures
    return (
        figures
        | {"its commonest gold": commonest_golds_score(grader, examples)}
        | best_scores(grader, examples)
    )


def accuracy(shared: Path, verdicts: dict[str, list[Verdict]]) -> dict[str, Any]:
    results, sets = {"disagreements": disagreements(verdicts)}, problem_sets(shared)
    for name in GRADERS:
        with Grader(resolve_grading(Recipe(reward=RewardSettings(function=name))).reward) as grader:
            results[name] = {"hardverify": hard_cases(grader, shared)} | {
                file: on_a_set(grader, examples, with_policies=name == "math")
                for file, examples in sets.items()
            }
    return results


def _accepted(grader: Grader, responses: list[str], examples: list[Example]) -> int:
    return sum(verdict.correct for verdict in grader.grade(list(map(Response, responses, examples))))
