"""The run's own copy of the model that it began with, but for the weights: config, tokenizer and stops."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from ..data.tokens import Codec
from ..model.loading import load_tokenizer
from ..recipe.schema import Recipe
from ..tools import Tools
from .atomic import writing
from .folder import RunFolder

_TEMPLATE = "data_template.jinja"


def base_of(run: RunFolder, model_path: str) -> str:
    """Where the run's config and tokenizer are. Until it has its own, they are the model's."""
    return str(run.base) if run.has_begun() and run.base.exists() else model_path


def keep_base(run: RunFolder, source: str, config: Any, recipe: Recipe) -> None:
    if source == str(run.base):
        return
    tokenizer, stop_ids = load_tokenizer(source, config)
    with writing(run.base, over_a_folder=True) as folder:
        for part in (config, tokenizer, GenerationConfig(eos_token_id=stop_ids)):
            part.save_pretrained(folder)
        if recipe.data.template not in ("chat", "none"):
            file = Path(recipe.data.template)
            shutil.copyfile(file if file.exists() else Path(source, _TEMPLATE), folder / _TEMPLATE)


def open_codec(
    source: str, config: Any, recipe: Recipe, template_of: RunFolder | None = None, tools: Tools | None = None
) -> Codec:
    """With `template_of`, that run's copy stands in for the file that `data.template` names."""
    data, rollout = recipe.data, recipe.rollout
    if template_of and (copy := template_of.base / _TEMPLATE).exists():
        data = replace(data, template=str(copy))
    return Codec(*load_tokenizer(source, config), data, rollout.stop, tools, bool(rollout.environment))
