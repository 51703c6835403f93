"""A model card: the method, the settings and the scores of a run at one step."""

import json
from pathlib import Path
from typing import Any

from ..own_code import PLUS
from ..recipe.schema import FREE
from ..recipe.values import as_toml
from ..redaction import without_home
from ..run.migrations import grader_of
from ..run.snapshot import Snapshot
from ..terminal import printable
from .folder import EvalFolder
from .scores import table

_PATHS = {"start_from", "model.path", "model.teacher", "data.problems", "data.demos", "data.template"}
_PATHS |= {"reward.function"}
_CONDITIONS = ["temperature", "top_p", "max_tokens", "grader", "right_at", "seed", "rope_theta", "stop"]
_CONDITIONS += [
    "system_prompt",
    "template_hash",
    "template_options",
    "problem_format",
    "environment",
    "tools",
]


def model_card(snapshot: Snapshot) -> str:
    """All of the user's text is in code blocks, and no path keeps its folders."""
    recipe, saved = snapshot.recipe(), snapshot.run.settings()
    base = recipe.model.path
    on_the_hub = base.count("/") == 1 and not base.startswith(("/", ".")) and not Path(base).exists()
    settings = {
        key: _without_folders(value) if key in _PATHS and not (key == "model.path" and on_the_hub) else value
        for key, value in saved.items()
        if key not in FREE
    }
    header = {"library_name": "transformers", "pipeline_tag": "text-generation", "tags": ["fest-fast"]}
    header |= {"base_model": base} if on_the_hub else {}
    parts = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in header.items()), "---"]),
        f"# A model trained with fest-fast\n\nStep {snapshot.step} of {recipe.steps}, with the method",
        _code([recipe.method]),
    ]
    if stop := recipe.rollout.stop:
        parts += [
            "In training, these strings also ended a response. Pass them as `stop_strings` to transformers' "
            "`generate`, or as `stop` to vLLM.",
            _code([as_toml(stop)]),
        ]
    parts += ["## Scores", *(_scores(snapshot) or ["This step has not been evaluated."])]
    parts += ["## Settings", _code([f"{key} = {as_toml(value)}" for key, value in settings.items()])]
    return without_home("\n\n".join(parts)) + "\n"


def _scores(snapshot: Snapshot) -> list[str]:
    folders = (path for path, step in snapshot.run.evaluations().items() if step == snapshot.step)
    found = filter(None, (EvalFolder(path, {}).results() for path in sorted(folders)))
    return [_code([_conditions(each | {"grader": grader_of(each)}), "", *table(each)]) for each in found]


def _conditions(results: dict[str, Any]) -> str:
    shown = (key for key in _CONDITIONS if results.get(key, "") not in ("", "auto"))
    return ", ".join(f"{key} = {as_toml(results[key])}" for key in shown)


def _code(lines: list[str]) -> str:
    return "\n".join(f"    {line}".rstrip() for line in printable("\n".join(lines)).splitlines())


def _without_folders(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_without_folders, value))
    return PLUS.join(Path(each).name for each in value.split(PLUS))
