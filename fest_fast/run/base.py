"""The run's own copy of the model that it began with: config, tokenizer, stops, and weights from memory."""

import copy
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..data.tokens import Codec
from ..errors import InputError
from ..model.loading import load_tokenizer, merged_adapter, quiet_transformers
from ..model.saving import save_model
from ..recipe.schema import Recipe
from ..tools import Tools
from .atomic import writing
from .checkpoint_files import weights_checksum
from .folder import CHECKSUM, RunFolder
from .lock import locked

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
        if recipe.data.has_template_file:
            file = Path(recipe.data.template)
            shutil.copyfile(file if file.exists() else Path(source, _TEMPLATE), folder / _TEMPLATE)


def keep_given_model(run: RunFolder, model: Any, tokenizer: Any) -> None:
    """A model in memory, which is left as it is. Resuming, exporting and vLLM all need a folder."""
    if hasattr(model, "merge_and_unload"):  # peft's
        model = merged_adapter(copy.deepcopy(model).cpu().float(), "`model`")
    if not (isinstance(model, PreTrainedModel) and isinstance(tokenizer, PreTrainedTokenizerBase)):
        raise InputError("model and tokenizer must both be given, as transformers loads them")
    run.require_usable(sys.maxsize)
    checksum = str(weights_checksum(dict(model.named_parameters())))
    if run.has_begun():
        if not run.given_checksum():
            raise InputError(f"{run.path} began from model.path, and not from `model`: leave that out")
        if run.given_checksum() != checksum:
            raise InputError(f"{run.path} began with other weights than those of `model`: pass another out")
        return
    if run.given_model.exists() and not run.given_checksum():
        raise InputError(f"{run.given_model} is not a run's own: pass another out")
    model = copy.copy(model)  # saving writes to its config
    model.config = copy.deepcopy(model.config)
    with locked(run.path, "trainer"), quiet_transformers(), writing(run.given_model, True) as folder:
        save_model(model, folder, tokenizer, model.generation_config.eos_token_id)
        (folder / CHECKSUM).write_text(checksum)


def open_codec(
    source: str, config: Any, recipe: Recipe, template_of: RunFolder | None = None, tools: Tools | None = None
) -> Codec:
    """With `template_of`, that run's copy stands in for the file that `data.template` names."""
    data, rollout = recipe.data, recipe.rollout
    if template_of and (own := template_of.base / _TEMPLATE).exists():
        data = replace(data, template=str(own))
    return Codec(*load_tokenizer(source, config), data, rollout.stop, tools, bool(rollout.environment))
