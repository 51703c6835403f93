"""Loads a model's parts, and refuses by name what cannot be trained rightly."""

import copy
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.utils import cached_file, find_adapter_config_file

from ..errors import InputError, explaining
from ..recipe.schema import PAPER_MODEL, ModelSettings

_PAPER_ROPE_THETA, _PAPER_POSITIONS = 40_000.0, 16_384
_TIED = "tie_word_embeddings"

# The shape of the paper's model, so that it can be planned for and timed with no download.
_PAPER_SHAPE = {
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "vocab_size": 151_936,
    "tie_word_embeddings": True,
}


@contextmanager
def quiet_transformers() -> Iterator[None]:
    logging = transformers.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def paper_config(**changes: Any) -> Any:
    rope = {"rope_type": "default", "rope_theta": _PAPER_ROPE_THETA}
    settings = {**_PAPER_SHAPE, "rope_parameters": rope, "max_position_embeddings": _PAPER_POSITIONS}
    return AutoConfig.for_model("qwen2", **settings | changes)


def random_model(config: Any, device: torch.device | str) -> Any:
    with torch.device(device):
        return AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=torch.float32).eval()


def adapters_base(path: str) -> str:
    """The model that a peft adapter is for. Empty if `path` is not an adapter."""
    if not Path(path).is_dir() and (Path(path).exists() or path.startswith((".", "/"))):
        return ""
    with _loading(path, "config"):
        if not (file := find_adapter_config_file(path)):
            return ""
        base = json.loads(Path(file).read_text(encoding="utf-8")).get("base_model_name_or_path")
    if any(any(Path(path).glob(own)) for own in ("model*.safetensors", "pytorch_model*.bin")):
        raise InputError(f"model.path: {path} holds a whole model and an adapter too: move one of them away")
    if not isinstance(base, str) or not base or Path(base).resolve() == Path(path).resolve():
        raise InputError(f"model.path: {file} names no base model: set its base_model_name_or_path")
    return base


def plain_model(path: str) -> str:
    """The model under any adapters."""
    return plain_model(base) if (base := adapters_base(path)) else path


def model_folders(path: str) -> list[Path]:
    """Its own, and then those under an adapter. The hub's cache names each after its revision."""
    base = adapters_base(path)
    with _loading(path, "config"):
        config = cached_file(path, "adapter_config.json" if base else "config.json")
    return [Path(str(config)).parent, *(model_folders(base) if base else ())]


def load_config(settings: ModelSettings, to_train: bool = True) -> Any:
    """With the recipe's overrides. The policy, the reference, the engine and the saved model all use it."""
    path = plain_model(settings.path)
    if (Path(path).exists() or path.startswith((".", "/"))) and not (Path(path) / "config.json").is_file():
        raise InputError(f"model.path: {path} is not a folder with a config.json")
    with _loading(path, "config"):
        config = AutoConfig.from_pretrained(path, trust_remote_code=False)
    if to_train and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(f"model.path: {path} is a {config.model_type} model, which is not a causal decoder")
    if to_train and getattr(config, "quantization_config", None):
        raise InputError(f"model.path: {path} is quantised; training needs the full weights")
    text = config.get_text_config()
    if not rope_of(config) and (settings.rope_theta, settings.max_positions) != ("auto", "auto"):
        raise InputError(f"{path} has no RoPE, so model.rope_theta and model.max_positions cannot be set")
    if settings.rope_theta != "auto" and rope_theta_of(config) is None:
        raise InputError(f"{path} has a RoPE for each kind of layer, so model.rope_theta cannot be set")
    if settings.rope_theta != "auto" or path == PAPER_MODEL:
        theta = _PAPER_ROPE_THETA if settings.rope_theta == "auto" else settings.rope_theta
        text.rope_parameters = {**text.rope_parameters, "rope_theta": theta}
    if settings.max_positions != "auto" or path == PAPER_MODEL:
        positions = settings.max_positions
        text.max_position_embeddings = _PAPER_POSITIONS if positions == "auto" else positions
    return config


def layer_settings(config: Any, name: str) -> list[Any]:
    """The values that the text's layers have for a setting. A few families give each layer its own."""
    text = config.get_text_config()
    layers = text.per_layer_config if getattr(text, "is_heterogeneous", False) else [text]
    return [value for layer in layers if (value := getattr(layer, name, None))]


def rope_of(config: Any) -> dict[str, Any]:
    """Empty if it has none."""
    return getattr(config.get_text_config(), "rope_parameters", None) or {}


def rope_theta_of(config: Any) -> float | None:
    """None with no RoPE, or with one for each kind of layer."""
    return rope_of(config).get("rope_theta")


def rope_settings(config: Any) -> dict[str, Any]:
    """The model's values for those of the recipe's two settings that apply to it."""
    text, theta = config.get_text_config(), rope_theta_of(config)
    positions = rope_of(config) and getattr(text, "max_position_embeddings", None)
    found = {"model.rope_theta": theta and float(theta), "model.max_positions": positions}
    return {key: value for key, value in found.items() if value}


def paper_rope_advice(config: Any) -> list[str]:
    """Only the hub's name gets the paper's RoPE unasked: a folder may hold any model of that shape."""
    same_shape = all(vars(config).get(name) == value for name, value in _PAPER_SHAPE.items())
    return [
        f"this looks like {PAPER_MODEL}, which the paper trains with "
        f"model.rope_theta = {_PAPER_ROPE_THETA:.0f} and model.max_positions = {_PAPER_POSITIONS}"
    ] * (same_shape and rope_theta_of(config) == 10_000)


def position_limit(config: Any, engine: str) -> tuple[int, bool]:
    """The model's positions, and whether going past them fails or changes the results within them."""
    config = config.get_text_config()
    # Those two kinds of RoPE change with the longest sequence in a batch.
    stretches = rope_of(config) and rope_of(config).get("rope_type") not in ("dynamic", "longrope")
    return getattr(config, "max_position_embeddings", 2**31), engine == "vllm" or not stretches


def require_one_rope(config: Any, longest: int, limits: str) -> None:
    """`limits` names what adds up to the longest sequence."""
    rope = rope_of(config)
    if rope.get("rope_type") == "longrope" and longest > (short := rope["original_max_position_embeddings"]):
        raise InputError(
            f"{limits} is {longest:,}, past the model's first {short:,} positions, beyond which one long "
            "sequence changes the RoPE of all beside it: lower them"
        )


def load_tokenizer(path: str, config: Any) -> tuple[Any, list[int]]:
    """The tokenizer, and every id that ends a response, the tokenizer's own first."""
    base = adapters_base(path)
    with _loading(path, "tokenizer"):
        path = plain_model(base) if base and not get_tokenizer_config(path) else path
        tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=False)
    # With its files missing, transformers makes a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"model.path: {path} has no tokenizer files")
    try:
        generation = GenerationConfig.from_pretrained(plain_model(path))
    except OSError:
        generation = config.get_text_config()
    ids: list[Any] = []
    for found in (tokenizer.eos_token_id, getattr(generation, "eos_token_id", None)):
        ids += found if isinstance(found, list) else [found] * (found is not None)
    if not ids:
        raise InputError(f"model.path: {path} names no end-of-sequence token")
    return tokenizer, list(dict.fromkeys(ids))


def load_model(path: str, config: Any, dtype: torch.dtype = torch.float32) -> Any:
    """On the CPU, with dropout off: old and new log-probs must come from the same function."""
    if base := adapters_base(path):
        from peft import PeftModel

        model = load_model(base, config)
        with _loading(path, "adapter"):
            model = PeftModel.from_pretrained(model, path, torch_device="cpu", strict_adapter_check="error")
        return merged_adapter(model, path).to(dtype)
    capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)  # sdpa would leave it out
    with _loading(path, "weights"):
        model, found = AutoModelForCausalLM.from_pretrained(
            path,
            config=config,
            dtype=dtype,
            output_loading_info=True,
            attn_implementation="eager" if capped else None,
        )
    if missing := sorted(found["missing_keys"]):
        raise InputError(f"model.path: {path} lacks {len(missing)} of its weights, such as {missing[0]}")
    _untie_own_head(model, path)
    return model.eval()


@torch.no_grad()
def merged_adapter(adapted: Any, name: str) -> Any:
    """The plain model that computes what an fp32 `PeftModel` on the CPU does, which is used up."""
    ids = torch.arange(3, 11)[None]
    with _loading(name, "adapter"):
        before = adapted.eval()(input_ids=ids).logits
        model = adapted.merge_and_unload()
    _untie_own_head(model, name)
    if not (model(input_ids=ids).logits - before).norm() <= 1e-3 * before.norm():
        raise InputError(f"model.path: {name} computes something else once its adapter is merged")
    return model.requires_grad_()


def _untie_own_head(model: Any, path: str) -> None:
    """transformers 5 loads a head that the files hold, whatever the config says. Other readers tie it."""
    configs = [x for x in (model.config, model.config.get_text_config()) if getattr(x, _TIED, False)]
    head, table = model.get_output_embeddings(), model.get_input_embeddings()
    if configs and getattr(head, "weight", table.weight) is not table.weight:
        if len(list(model.parameters())) < len(list(model.named_parameters(remove_duplicate=False))):
            raise InputError(
                f"model.path: {path} has a head of its own beside other weights that are tied, "
                f"which {_TIED} in its config cannot say"
            )
        for config in configs:
            setattr(config, _TIED, False)


def load_as_stored(path: str, config: Any) -> Any:
    """In the type of most of its files, whose pages are mapped and not copied. No digit is lost."""
    if adapters_base(path):
        return load_model(path, config)
    with _loading(path, "weights"):
        folder = path if Path(path).is_dir() else snapshot_download(path, allow_patterns="model*.safetensors")
        stored = {
            k: x for file in Path(folder).glob("model*.safetensors") for k, x in load_file(file).items()
        }
    floats = {name: x for name, x in stored.items() if x.is_floating_point()}
    sizes = Counter({torch.float32: 0})
    for tensor in floats.values():
        sizes[tensor.dtype] += tensor.numel()
    model = load_model(path, config, dtype := sizes.most_common(1)[0][0])
    held = model.state_dict(keep_vars=True)
    for name, tensor in floats.items():
        if dtype != torch.float32 and tensor.dtype != dtype:
            if name not in held or held[name].shape != tensor.shape:  # transformers has converted it
                return load_model(path, config)
            held[name].data = tensor
    if rounded := [
        name for name, x in model.named_buffers() if name not in held and x.dtype == dtype != torch.float32
    ]:
        from accelerate import init_empty_weights

        with init_empty_weights(include_buffers=False):  # constants, such as the scale of Gemma's embeddings
            exact = AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=torch.float32)
        for name in rounded:
            model.get_buffer(name).data = exact.get_buffer(name)
    for buffer in (x for x in model.buffers() if x.is_floating_point()):  # as `load_model` leaves them
        buffer.data = buffer.data.float()
    return model


def _loading(path: str, part: str) -> AbstractContextManager[None]:
    """The hub, the tokenizers and safetensors each have their own errors."""
    where = "" if Path(path).is_dir() else ", which is not a folder, from the Hugging Face Hub"
    return explaining(f"model.path: cannot load the {part} of {path}{where}")
