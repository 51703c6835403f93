"""Tiny models of unlike families, each with what the start-up check should make of it."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from .tiny import tiny_model, tiny_tokenizer

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
BALANCED = {"output_router_logits": True, "router_aux_loss_coef": 1.0}
# A family, its attention, and its settings.
FAMILIES = {
    "mistral": ("packed", {"sliding_window": 4}),
    "gpt2": ("packed", {}),  # learned positions, dropout
    "phi": ("packed", {}),  # a head with a bias, partial RoPE
    "granite": ("packed", {"logits_scaling": 3.0, "embedding_multiplier": 2.0}),
    "qwen3_moe": ("packed", EXPERTS | BALANCED),
    "glm4_moe": ("packed", {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    "gemma4_text": (  # its layers differ in their heads' size and their RoPE
        "packed",
        {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 4, "global_head_dim": 16}
        | {"vocab_size_per_layer_input": 24, "hidden_size_per_layer_input": 8},
    ),
    "gemma3": ("packed", {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}),
    "gemma2": (
        "eager",
        {"attn_logit_softcapping": 0.05, "final_logit_softcapping": 0.7, "sliding_window": 4},
    ),
    "gpt_oss": ("eager", {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 4}),  # sinks
    "bloom": ("eager", {}),  # ALiBi
    "llama4_text": (
        "sdpa",
        {"attention_chunk_size": 4, "num_local_experts": 2, "intermediate_size_mlp": 32},
    ),
    "lfm2": ("sdpa", {"layer_types": ["conv", "full_attention"]}),
    "mamba": ("eager", {"state_size": 4}),
}


def save_family(folder, family, **changes):
    settings = FAMILIES[family][1] | changes
    model = tiny_model("gemma3_text" if family == "gemma3" else family, **settings)
    if family == "gemma3":
        vision = {
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
        }
        config = AutoConfig.for_model(
            family,
            text_config=model.config.to_dict(),
            vision_config=vision | {"image_size": 32},
            mm_tokens_per_image=4,
            eos_token_id=model.config.eos_token_id,
        )
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            model = AutoModelForCausalLM.from_config(config)
    if (bias := model.get_output_embeddings().bias) is not None:
        bias.data = torch.linspace(-1, 1, len(bias))
    for name, buffer in model.named_buffers():
        if name.endswith("correction_bias"):  # a router's, which is no parameter
            buffer.copy_(torch.linspace(0, 1, len(buffer)))
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder
