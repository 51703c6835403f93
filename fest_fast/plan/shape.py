"""A model's sizes, and the memory and arithmetic that follow from them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..model.family_check import traits_of
from ..model.loading import layer_settings, random_model
from ..model.lora import is_target, linear_layers
from ..model.miniature import once_for_each_architecture
from ..model.parts import decoder_layers
from ..model.reference import teacher_config


@dataclass(frozen=True)
class Shape:
    parameters: int
    layer_parameters: int  # of all layers
    layers: int
    width: int
    mlp_width: int
    query_width: int
    key_width: int
    vocab: int
    normed_heads: bool
    linear_widths: dict[str, int]  # inputs plus outputs of each linear layer in the decoder
    active_parameters: int  # of all layers, with only the experts that one token goes through
    attention_layers: int
    eager_heads: int  # of each attention layer, if it keeps the score of every pair of tokens
    teacher: "Shape | None" = None

    @staticmethod
    def of(config: Any, teacher: str = "") -> "Shape":
        return replace(Shape._alone(config), teacher=Shape.of(teacher_config(teacher)) if teacher else None)

    @staticmethod
    @once_for_each_architecture
    def _alone(config: Any) -> "Shape":
        model, text = random_model(config, "meta"), config.get_text_config()
        layers, (vocab, width) = decoder_layers(model), model.get_output_embeddings().weight.shape
        width = _setting(text, "hidden_size") or width
        sizes = [(name, x.numel()) for layer in layers for name, x in layer.named_parameters()]
        total = sum(size for _, size in sizes)
        routed = sum(size for name, size in sizes if "experts" in name.split("."))
        experts = _setting(text, "num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
        chosen = _setting(text, "num_experts_per_tok", "top_k_experts", "moe_topk", "moe_k", "top_k")
        used = routed * chosen // experts if experts and chosen else routed
        mlp_width = _setting(text, "intermediate_size", "ffn_dim", "n_inner") or 4 * width
        heads = _setting(text, "num_attention_heads")
        size = _setting(text, "qk_head_dim", "head_dim") or width // max(heads, 1)
        kinds = getattr(text, "layer_types", None) or ["attention"] * len(layers)
        return Shape(
            sum(parameter.numel() for parameter in model.parameters()),
            total,
            len(layers),
            width,
            used // (3 * width * len(layers)) or mlp_width,
            heads * size,
            (_setting(text, "num_key_value_heads") or heads) * size,
            vocab,
            normed_heads=any("q_norm" in name for name, _ in sizes),
            linear_widths={name: sum(layer.weight.shape) for name, layer in linear_layers(model).items()},
            active_parameters=total - routed + used,
            attention_layers=sum(
                not re.search("linear|mamba|conv|recurrent|mlp|moe", kind) for kind in kinds
            ),
            eager_heads=heads * (traits_of(config).attention == "eager"),
        )

    def layer_activation_bytes(self, size: int, liger: bool) -> int:
        """What one layer keeps for one token, with `size` bytes a value."""
        norm = size if liger else 4 + size  # plain RMSNorm keeps an fp32 input and its normalised copy
        normed = 2 * self.width + self.normed_heads * (self.query_width + self.key_width)
        # Attention at most: queries, repeated keys and values, and its output before and after joining.
        return norm * normed + size * (
            2 * self.width + 5 * self.query_width + (3 if liger else 4) * self.mlp_width
        )

    def score_bytes(self, size: int, length: int) -> int:
        """What all layers keep for one token: its scores capped, and its weights in fp32 and as used."""
        return self.attention_layers * self.eager_heads * length * (size + 4 + size * (size < 4))

    def adapter_parameters(self, rank: int, targets: Sequence[str]) -> int:
        return rank * sum(width for name, width in self.linear_widths.items() if is_target(name, targets))

    def cache_bytes(self, size: int) -> int:
        """An engine's keys and values for one token. With no attention, it is counted as one value."""
        return max(2 * self.attention_layers * self.key_width, 1) * size

    def forward_flop(self, prompt: float, response: float) -> float:
        """The layers, causal attention, and the head on the response. Backward is twice this."""
        length = prompt + response - 1
        attention = 2 * self.attention_layers * self.query_width * length**2
        return 2 * self.active_parameters * length + attention + 2 * self.vocab * self.width * response


def cache_values(config: Any) -> int:
    """Of one token, from a config alone: an engine may load a model that has no `Shape`."""
    heads = _setting(config, "num_attention_heads")
    size = _setting(config, "head_dim") or _setting(config, "hidden_size") // max(heads, 1)
    keys = _setting(config, "num_key_value_heads") or heads
    return max(2 * _setting(config, "num_hidden_layers") * keys * size, 1)


def _setting(config: Any, *names: str) -> int:
    """The first that it has, or 0. Where layers differ, the largest."""
    values = next(filter(None, (layer_settings(config, name) for name in names)), [0])
    return max(max(value) if isinstance(value, list | tuple) else value for value in values)
