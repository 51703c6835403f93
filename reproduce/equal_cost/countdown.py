"""examples/countdown in miniature: three numbers up to 12, and a tiny Llama first taught arithmetic."""

from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from examples.countdown.make_data import LARGEST_VALUE, puzzles, work
from fest_fast import train

from .protocol import EVERY_RUN, TASKS

_TRAINING, _HELD_OUT = 3072, 256
_PRETRAINING = {
    "steps": 150, "data.shots": "all", "rollout.demo_prompts": 512, "optim.updates_per_step": 8,
    "optim.lr": 5e-3, "optim.final_lr": 5e-4, "optim.decay_steps": 150,
}  # fmt: skip


def problems(split: str, count: int) -> list[dict[str, Any]]:
    if split == "training":
        return puzzles("train", _TRAINING, size=3, largest=12)
    return puzzles("test", 2 * _HELD_OUT, size=3, largest=12)[split == "tuning" :: 2][:count]


def make_base(folder: Path) -> None:
    """By SFT on sound arithmetic with a puzzle's numbers, which aims at its target one time in four."""
    random, rows = Random(0), problems("training", _TRAINING)
    aimless = [row | {"demo": work(row["answer"]["numbers"], random)[1]} for row in rows * 3]
    with TemporaryDirectory(dir=folder.parent) as name:
        places = {"model.path": _random_model(Path(name, "random")), "out": Path(name, "run")}
        flags = EVERY_RUN | TASKS["countdown"].settings | _PRETRAINING | places
        (train("sft", flags, demos=rows + aimless).path / "final").rename(folder)


def _random_model(folder: Path) -> Path:
    words = ["</s>", "Make", "from", *".+-*/()=", *map(str, range(LARGEST_VALUE + 1))]
    vocabulary = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}))
    vocabulary.pre_tokenizer = pre_tokenizers.Split(Regex(r"\w+|\S"), "removed", invert=True)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=vocabulary, eos_token="</s>", extra_special_tokens=["<answer>", "</answer>"]
    )
    shape = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=0, **shape)
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
