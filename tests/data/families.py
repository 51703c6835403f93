"""Real chat templates, read from the installed trl, over a small tokenizer with each family's tokens."""

import re
from functools import cache
from importlib.metadata import distribution

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from fest_fast.data.tokens import Codec
from fest_fast.recipe.schema import DataSettings
from tests.tiny import tiny_model

# Each family's stop tokens, the tokenizer's EOS first.
STOPS = {
    "qwen2_5": ["<|im_end|>", "<|endoftext|>"],
    "qwen2_5_base": ["<|endoftext|>"],
    "qwen3": ["<|im_end|>", "<|endoftext|>"],
    "qwen3_5_think": ["<|im_end|>", "<|endoftext|>"],
    "nemotron_3_nano": ["<|im_end|>"],
    "llama3_1": ["<|eot_id|>", "<|end_of_text|>", "<|eom_id|>"],
    "gemma3": ["<eos>", "<end_of_turn>"],
    "gemma4": ["<eos>", "<turn|>", "<|tool_response>"],
    "gptoss": ["<|return|>", "<|endoftext|>", "<|call|>"],
    "glm4moe": ["<|endoftext|>", "<|user|>", "<|observation|>"],
    "mistral_medium_3_5": ["</s>"],
    "deepseek_r1_distill": ["<\uff5cend▁of▁sentence\uff5c>"],
    "smollm2": ["<|im_end|>"],
}
_SPECIAL = r"<[|\uff5c][\w▁]+[|\uff5c]?>|<\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]"
_ADDED = r"</?(?:think|tool_call|tool_response)>"  # and not special


def template(family):
    return distribution("trl").locate_file(f"trl/chat_templates/{family}.jinja").read_text()


@cache
def family_tokenizer(family):
    text = template(family)
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    pieces.train_from_iterator([text], trainer)
    pieces.add_special_tokens(["<s>", *STOPS[family], *re.findall(_SPECIAL, text)])
    pieces.add_tokens([*re.findall(_ADDED, text), "    "])
    return PreTrainedTokenizerFast(
        tokenizer_object=pieces, chat_template=text, bos_token="<s>", eos_token=STOPS[family][0]
    )


def times(a: int, b: int) -> int:
    """Multiplies two numbers.

    Args:
        a: One.
        b: The other.
    """
    return a * b


def save_family(folder, family):
    tokenizer = family_tokenizer(family)
    stop_ids = tokenizer.convert_tokens_to_ids(STOPS[family])
    for part in (tiny_model(vocab_size=len(tokenizer), eos_token_id=stop_ids), tokenizer):
        part.save_pretrained(folder)
    return folder


def codec_of(tokenizer, stop_ids, tools=(), has_environment=False, stop=()):
    """For what no command shows without a run for each case: the ids themselves."""
    named = {tool.__name__: tool for tool in tools}
    return Codec(tokenizer, stop_ids, DataSettings(), stop, named, has_environment)


def family_codec(family, *rest, **named):
    tokenizer = family_tokenizer(family)
    return codec_of(tokenizer, tokenizer.convert_tokens_to_ids(STOPS[family]), *rest, **named)
