"""What a run began with: its data, and its model's weights and config. They are known by their content."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ..errors import InputError

Fingerprint = dict[str, Any]  # as a checkpoint's manifest holds it
# These do not change what the model computes.
_INCIDENTAL = {"transformers_version", "architectures", "dtype", "torch_dtype", "use_cache", "pad_token_id"}
_INCIDENTAL |= {"initializer_range", "id2label", "label2id"}
SET_BY_THE_RECIPE = ("rope_parameters", "max_position_embeddings")


def config_record(config: Any) -> dict[str, str]:
    """By dotted key, each value as JSON."""

    def flat(table: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
        for key, value in table.items():
            if key in _INCIDENTAL or str(key).startswith("_"):
                continue
            if isinstance(value, dict):
                yield from flat(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", json.dumps(value, default=str)

    return dict(flat(json.loads(config.to_json_string(use_diff=False))))


def movable_keys(manifest: dict[str, Any]) -> list[str]:
    """The recipe's paths whose content this checkpoint can vouch for. Format 1 does not know the model."""
    keys = {"data": ["data.problems", "data.demos"], "model": ["model.path"], "teacher": ["model.teacher"]}
    return [key for record in keys.keys() & manifest for key in keys[record]]


def require_same_model(
    path: Path, manifest: dict[str, Any], fingerprint: Fingerprint, excused: Collection[str] = ()
) -> None:
    """In what both know: another release, of ours or of transformers, records other things."""
    if len({each["model"] for each in (manifest, fingerprint) if "model" in each}) > 1:
        raise InputError(f"{path} was trained from another model: the weights in model.path changed")
    for key, before in manifest["config"].items():
        now = fingerprint["config"].get(key, before)
        if (
            now != before
            and json.loads(now) != json.loads(before)
            and set(key.split(".")).isdisjoint(excused)
        ):
            raise InputError(f"{path} was trained with {key} = {before} in the model's config, not {now}")


def require_same_data(path: Path, manifest: dict[str, Any], fingerprint: Fingerprint) -> None:
    """The same files may give other examples: by a newer reader or grader, or beside other eval.files."""
    if (
        manifest["data"] != fingerprint["data"]
        and manifest.get("sources", fingerprint["sources"]) != fingerprint["sources"]
    ):
        raise other_data(path)


def other_data(path: Path) -> InputError:
    return InputError(
        f"{path} was trained on other data: data.problems, data.demos, the tools or the tokenizer changed. "
        "Restore them, or go on in a new run with start_from"
    )
