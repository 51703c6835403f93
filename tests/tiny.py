"""Tiny random models with a word-level tokenizer, made offline."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from fest_fast.methods import recipes
from fest_fast.recipe.files import read_flags

WORDS = ["<s>", "</s>", "<end>", "<unk>", "system", "user", "bot", "say", "so", "<think>", *"0123456789"]
BOS, EOS, OTHER_EOS = 0, 1, 2
TEMPLATE = "<s> {% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}bot"


def tiny_tokenizer(template=TEMPLATE):
    """It adds a BOS, and pads with its EOS."""
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", BOS)])
    specials = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template, **specials)


def tiny_model(family="llama", **changes):
    """It has two EOS ids, and more ids than the tokenizer has words."""
    settings = {
        "vocab_size": len(WORDS) + 4,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 2048,
        "initializer_range": 0.1,
        "tie_word_embeddings": family != "qwen3",
        "bos_token_id": BOS,
        "eos_token_id": [EOS, OTHER_EOS],
        "pad_token_id": None,
    }
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings | changes)).eval()


def save_tiny(folder, family="llama", **changes):
    tiny_model(family, **changes).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def load_recipe(name, flags=()):
    """With flags as on the command line."""
    return recipes.load_recipe(name, read_flags(flags))


def save_with_own_head(folder, **changes):
    """Its config says that the head is tied, over weights where it is not."""
    model = tiny_model(tie_word_embeddings=False, **changes)
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    model.config.tie_word_embeddings = True
    model.config.save_pretrained(folder)
    return folder
