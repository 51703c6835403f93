"""A narrow model of the same architecture as a config's, with every layer and random weights.

Whatever shows only in long sequences or large values, a window or a cap, is made to show in a few tokens.
"""

import copy
import math
import re
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from ..errors import first_line
from .loading import layer_settings, quiet_transformers, random_model

T = TypeVar("T")
VOCABULARY = 64
_TOLERANCE = 2e-4  # of the norm
_MOST_PARAMETERS = 400_000_000
# Settings that are divided by one factor, which keeps a head's size and the ratios that a model asserts.
_WIDTHS = re.compile(
    r"hidden_(size|dim)|(\w+_)?d_(model|ssm|inner)|n_embd|(word_)?emb(ed|edding)?_(proj_)?(dim|size)"
    r"|lru_width|attention_hidden_size|(\w+_)?(n|num|attention)_(\w+_)?heads?|(mamba_)?n_groups"
)
_LIMITS = {
    r"(\w+_)?(intermediate_size|ffn_dim|ffn_hidden_size)(_mlp)?|n_inner|dff|d_ff|\w+_lora_rank": 32,
    r"(\w+_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"\w+_token_(id|index)": VOCABULARY - 1,
    r"(moe_)?(n|num)_(local_|routed_|primary_)?experts": 4,
    r"num_experts_per_tok(en)?|top_k(_experts)?|moe_(k|topk|top_k)": 2,
    r"n_group|topk_group": 1,
    r"(\w+_)?window(_size)?|attention_chunk_size|floor_scale": 4,
    r"(mamba_)?chunk_size": 8,
    r"att\w+_(softcapping|cap)": 1.0,
}


class NoMiniature(Exception):
    """With the cause."""


def working_miniature(config: Any, trial: Callable[[Any], T]) -> tuple[Any, T]:
    """The narrowest that the trial runs on, and what the trial returns."""
    causes = []
    for small in _miniatures(config):
        try:
            model = _random_miniature(small)
            model.config._attn_implementation = "eager"  # sdpa leaves out a cap on the scores
            return model, trial(model)
        except Exception as error:
            causes.append(first_line(error))
    raise NoMiniature(f"its own forward pass does not run on a few tokens of text ({causes[0]})")


def once_for_each_architecture(find: Callable[..., T]) -> Callable[..., T]:
    """For a function of a config, and of any text after it, that needs no weights."""
    found: dict[tuple[str, ...], T] = {}

    @wraps(find)
    def remembered(config: Any, *more: str) -> T:
        key = repr(config.to_dict() | dict.fromkeys(("_name_or_path", "dtype"), "")), *more
        if key not in found:
            with quiet_transformers():
                found[key] = find(config, *more)
        return found[key]

    return remembered


def own_logits(model: Any, ids: list[int]) -> Tensor:
    return model(input_ids=torch.tensor([ids]), use_cache=False).logits[0]


def differs(ours: Tensor, theirs: Tensor) -> bool:
    """By more than rounding in fp32."""
    return not (ours - theirs).norm() <= _TOLERANCE * theirs.norm()


def _miniatures(config: Any) -> Iterator[Any]:
    """Narrowest first. A family may tie its sizes together in its own way, so some may fail to run."""
    counts = [count for count in layer_settings(config, "num_attention_heads") if isinstance(count, int)]
    heads = math.gcd(*counts) or max([64, *layer_settings(config, "hidden_size")]) // 64
    factors = [heads // kept for kept in (2, 3, 4, 1, 8) if heads % kept == 0]
    for factor in dict.fromkeys([*factors, 1]):
        yield _shrunken(copy.deepcopy(config), factor)
    yield config


def _random_miniature(config: Any) -> Any:
    """No weight is left at 0 or 1, where it could hide a part of the function."""
    if sum(weight.numel() for weight in random_model(config, "meta").parameters()) > _MOST_PARAMETERS:
        raise MemoryError("no small model of its architecture can be built")
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = random_model(config, "cpu")
        for name, weight in model.named_parameters():
            spread = 0.1 if weight.dim() < 2 else 0.5 * weight.shape[-1] ** -0.5
            weight.add_(torch.rand_like(weight).sub_(0.5), alpha=3.5 * spread)
            if "q_norm" in name:  # where scores are not scaled down, sharp attention magnifies rounding
                weight.mul_(0.1)
    return model


def _shrunken(config: Any, factor: int) -> Any:
    if config.is_heterogeneous:
        for own in config._heterogeneity_spec.per_layer_overrides.values():
            _shrink(own, factor)
    _shrink(vars(config), factor)
    return config


def _shrink(settings: dict[str, Any], factor: int) -> None:
    for name, value in settings.items():
        if isinstance(value, PreTrainedConfig):
            is_beside_text = re.search("vision|audio|speech|image", name)
            _shrunken(value, _to_one_head(value) if is_beside_text else factor)
        elif type(value) in (int, float) and value > 0:
            if _WIDTHS.fullmatch(name):
                value = max(value // factor, 1)
            limits = [limit for pattern, limit in _LIMITS.items() if re.fullmatch(pattern, name)]
            settings[name] = min([value, *limits])
        elif isinstance(value, list) and "intermediate_size" in name:
            settings[name] = [32] * len(value)


def _to_one_head(config: Any) -> int:
    return getattr(config, "num_attention_heads", None) or getattr(config, "num_heads", 1)
