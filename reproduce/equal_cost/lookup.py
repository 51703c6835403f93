"""A task on which plain RL is stuck: a real pretrained model must look up a number in two hops."""

import json
from pathlib import Path
from random import Random
from typing import Any

MODEL = "EleutherAI/pythia-14m"
VOCABULARY = 4096  # the tokenizer's first, and so commonest. The whole head would be five sixths of the work
_OWNERS, _THINGS = (
    "BCDFGHJKLMNP",
    ["car", "book", "house", "game", "film", "table", "door", "line", "box", "room"],
)


def problems(split: str, count: int) -> list[dict[str, Any]]:
    """Of 3e9 possible ones. The trainer leaves out any that it is also given to evaluate on."""
    random, rows = Random(split), []
    for _ in range(count):
        owners, things, ages = (random.sample(each, 3) for each in (_OWNERS, _THINGS, "123456789"))
        has = ", ".join(f"{owner} has a {thing}" for owner, thing in zip(owners, things, strict=True))
        aged = ", the ".join(f"{things[n]} is {ages[n]}" for n in random.sample(range(3), 3))
        n = random.randrange(3)
        problem = f"Here {has}. The {aged}. How old is {owners[n]}'s?"
        demo = f" {owners[n]} has a {things[n]}, {things[n]} is {ages[n]}"
        rows.append({"problem": problem, "answer": ages[n], "demo": demo})
    return rows


def reward(response: str, answer: str, cut_off: bool) -> bool:
    """Any response is right that ends, by itself, with the number."""
    return not cut_off and response.rstrip(". \n").split()[-1:] == [answer]


def make_base(folder: Path) -> None:
    from tokenizers import Tokenizer  # here, since the reward's workers import this module
    from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

    whole = AutoTokenizer.from_pretrained(MODEL)
    kept = json.loads(whole.backend_tokenizer.to_str())
    words = {word: index for word, index in kept["model"]["vocab"].items() if index < VOCABULARY}
    merges = [pair for pair in kept["model"]["merges"] if {*pair, "".join(pair)} <= words.keys()]
    kept["model"] |= {"vocab": words, "merges": merges}
    kept["added_tokens"] = [token for token in kept["added_tokens"] if token["id"] < VOCABULARY]
    tokenizer = Tokenizer.from_str(json.dumps(kept))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=whole.eos_token).save_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    model.resize_token_embeddings(VOCABULARY)
    model.save_pretrained(folder)
