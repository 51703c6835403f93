"""Writes a model as transformers 5, transformers 4 and vLLM all read it."""

import copy
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import AutoConfig, GenerationConfig
from transformers.core_model_loading import revert_weight_conversion

from .loading import rope_of

_SHARD = "4GB"  # a shard is copied whole as it is written


def save_model(model: Any, folder: Path, tokenizer: Any, stop_ids: list[int]) -> None:
    # `save_pretrained` refuses some that it loads, such as one with a temperature and no do_sample.
    generation, model.generation_config = model.generation_config, GenerationConfig()
    try:
        model.save_pretrained(folder, max_shard_size=_SHARD)
    finally:
        model.generation_config, generation = generation, copy.deepcopy(generation)
    tokenizer.save_pretrained(folder)
    # Or transformers would take the ids from config.json again.
    generation.eos_token_id, generation._from_model_config = stop_ids, False
    generation.to_json_file(folder / "generation_config.json", keys_to_pop=["compile_config"])
    rope = _rope_in(folder)
    _edit(folder / "config.json", _add_older_rope_keys)
    if _rope_in(folder) != rope:  # a family that came after transformers 4 may misread the older key
        _edit(
            folder / "config.json", lambda config: (config.get("text_config") or config).pop("rope_scaling")
        )
    _edit(folder / "config.json", partial(_add_older_names, model.config.get_text_config().attribute_map))
    _edit(folder / "tokenizer_config.json", _use_older_tokenizer_keys)


def as_in_checkpoint(model: Any, weights: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """Under the names and in the shapes of the model's files, which vLLM expects.

    transformers renames weights and stacks experts as it loads. Undoing that copies, so it goes by layer.
    """
    for _, layer in groupby(weights, lambda item: re.match(r"\D*\d*", item[0])[0]):  # type: ignore[index]
        yield from revert_weight_conversion(model, dict(layer)).items()


def _edit(path: Path, change: Callable[[dict[str, Any]], object]) -> None:
    change(settings := json.loads(path.read_text(encoding="utf-8")))
    path.write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def _rope_in(folder: Path) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of the older key
        rope = rope_of(AutoConfig.from_pretrained(folder))
    return {key: value for key, value in rope.items() if key != "type"}  # the older name of rope_type


def _add_older_rope_keys(config: dict[str, Any]) -> None:
    """transformers 4 passes over `rope_parameters` in silence, and takes its defaults."""
    config = config.get("text_config") or config
    rope = config.get("rope_parameters") or {}
    if local := rope.get("sliding_attention"):
        config["rope_local_base_freq"] = local["rope_theta"]
    rope = dict(rope.get("full_attention") or rope)
    if "rope_theta" not in rope:
        return
    config["rope_theta"] = rope["rope_theta"]
    if "partial_rotary_factor" in rope:
        config["partial_rotary_factor"] = rope["partial_rotary_factor"]
    if config["model_type"].startswith("gpt_neox"):
        config |= {"rotary_emb_base": rope["rope_theta"], "rotary_pct": rope["partial_rotary_factor"]}
    if config["model_type"] == "phi3" and rope.get("rope_type") == "longrope":  # it takes just these three
        config["rope_scaling"] = {"type": "longrope"} | {
            key: rope[key] for key in ("short_factor", "long_factor")
        }
        config["original_max_position_embeddings"] = rope["original_max_position_embeddings"]
    elif rope.get("rope_type", "default") != "default":
        config["rope_scaling"] = rope  # transformers 5 takes this over `rope_parameters`, so it is whole


def _add_older_names(aliases: dict[str, str], config: dict[str, Any]) -> None:
    """transformers 5 has renamed some settings, such as the number of experts, and drops the old name."""
    config = config.get("text_config") or config
    config |= {alias: config[name] for alias, name in aliases.items() if name in config}


def _use_older_tokenizer_keys(config: dict[str, Any]) -> None:
    """transformers 5 reads these too."""
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
