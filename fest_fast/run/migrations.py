"""What run folders of earlier releases lack, or hold and should not. They are never rewritten to be read."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from safetensors import safe_open

from ..data.files import read_rows
from ..data.selection import Selection
from ..data.sources import locate
from ..data.streams import Streams
from ..recipe.values import read_toml
from ..redaction import hub_name

# What runs from before these settings did. For any other, it was what the default does.
_BEFORE_THE_SETTING = {"data.keep_system_messages": False, "reward.special_tokens": False}
# Runs from before this one were evaluated on every gold.
EVALUATED_BEFORE_THE_SETTING = {"data.skip_answers": ()}
# What checkpoints from before these records had.
BEFORE_THE_RECORD = {
    "config": {},
    "demos": "",
    "method_tensors": {},
    "method_values": {},
    "grad_vocab": [1.0, 1.0],
}
# The built-in graders of folders that do not record theirs.
_UNRECORDED_GRADERS = {"math": "math-verify", "math-strict": "math-strict v1"}


def stored_settings(recipe: Path) -> dict[str, Any]:
    settings = _BEFORE_THE_SETTING | read_toml(recipe)
    if isinstance(vllm := settings.get("rollout.vllm"), dict):
        vllm.pop("hf_token", None)
    return settings


def about_prompts(about: dict[str, Any]) -> dict[str, Any]:
    about["settings"]["data"].setdefault("weights", [])
    return {"sizes": {}, "kept_out": []} | about


def first_day(recipe: Path) -> str:
    """A run with no `data.date` could only resume on the day of its recipe.toml."""
    return date.fromtimestamp(recipe.stat().st_mtime).isoformat()


def grader_of(record: dict[str, Any], reward: str | None = None) -> str:
    """Of an evaluation's settings, or with its run's `reward`, of a checkpoint's manifest."""
    reward = reward or str(record.get("reward"))
    return str(record.get("grader") or _UNRECORDED_GRADERS.get(reward, reward))


def name_in_a_suite(grader: str) -> str:
    """So that a grader's scores share a suite with those that releases stored under its name then."""
    return "math" if grader == "math-verify" else grader


def metrics_line(line: dict[str, Any]) -> dict[str, Any]:
    """Of the groups that tie, some releases logged only those in which all are wrong."""
    return {"problems/tied": line.get("problems/all_wrong")} | line


def copy_adapter(source: Path, folder: Path) -> None:
    """Without the base model's folder, which earlier releases wrote into it."""
    config = json.loads((path := shutil.copytree(source, folder) / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = hub_name(config.get("base_model_name_or_path"))
    path.write_text(json.dumps(config, indent=2, sort_keys=True))


def estimated_tokens(line: Mapping[str, Any], settings: Mapping[str, Any]) -> float:
    """Of a step from before `tokens` was logged. Nor was a demo's length: it counts as one more response."""
    size, problems = settings["rollout.group_size"], settings["rollout.prompts"]
    tokens = line.get("problems/length", 0) * size * (problems + line.get("problems/resampled", 0))
    return tokens + line.get("demos/length", 0) * (size + 1) * settings["rollout.demo_prompts"]


def open_unsealed(checkpoint: Path) -> None:
    """Format 1 has no checksums, but a file that was cut short does not open."""
    for name in ("state.safetensors", "demo_reference.safetensors"):
        with safe_open(checkpoint / name, "pt"):
            pass


def is_unsealed(manifest: dict[str, Any]) -> bool:
    return manifest["format"] == 1 and "data" in manifest


def evaluation_settings(stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """One with no hash of its prompts is known by the settings that made them."""
    return (
        {key: wanted.get(key) for key in ("prompts", "template_hash")}
        | stored
        | {"grader": grader_of(stored)}
    )


def with_its_evaluations(
    manifest: dict[str, Any],
    stored: Callable[[], dict[str, Any]],
    files: Sequence[str],
    select_all: Callable[[], Selection],
) -> Selection | None:
    """Releases did not keep the problems of `eval.files` out of training. A run with no others goes on."""
    if not manifest or [*map(locate, stored().get("eval.files", ()))] != [*files]:
        return None
    selection = select_all()
    if "sources" in manifest and manifest["data"] != selection.fingerprint["data"]:
        return None
    warning = "warning: this run is evaluated on problems that it has always trained on"
    return replace(selection, summary=[*selection.summary, warning])


def had_other_problems(rollouts: dict[int, Path], manifest: dict[str, Any], streams: Streams) -> bool:
    """For a checkpoint that does not know its files, the rollouts that were logged last are the evidence.

    A reader changes a prompt or a gold, but seldom both, and the order only by leaving rows out.
    """
    if not manifest or "sources" in manifest or manifest["data"] == streams.selection.fingerprint["data"]:
        return False
    if not (step := max((step for step in rollouts if step <= manifest["step"]), default=0)):
        return False
    rows = (row for _, row in read_rows(rollouts[step]) if row["stream"] == "problems")
    logged = {row["group"]: (tuple(row["prompt_ids"]), row["answer"]) for row in rows}.values()
    if streams.selection.has_every_row and not streams.replacements.per_step:
        pairs = zip(logged, streams.problems.at(step), strict=False)
        known = sum(ids == tuple(prompt.ids) or gold == prompt.answer for (ids, gold), prompt in pairs)
    else:
        wanted = {part for asked in logged for part in asked}
        found = {
            part for x in streams.problems.prompts for part in (tuple(x.ids), x.answer) if part in wanted
        }
        known = sum(not found.isdisjoint(asked) for asked in logged)
    return 4 * known < 3 * len(logged)
