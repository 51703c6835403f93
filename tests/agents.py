"""A tiny random model that often calls a tool or ends its turn, and the tools and environments for it.

Workers import this, so it stays light.
"""

import asyncio
import json
import math
import os
import random
import signal
import string
import threading
import time
import zlib
from pathlib import Path

TEMPLATE = Path(__file__).parents[1] / "examples/parcels/template.jinja"
EOS = 0


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


CALLS = [call("double", x=2), call("double", x=7), call("double", y=1), call("nothing"), "<tool_call>{"]


def agent_tokenizer(calls=CALLS):
    """A token for each character, and one for each whole call."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    vocabulary = {token: n for n, token in enumerate(["</s>", *string.printable[:97], *calls])}
    pieces = Tokenizer(models.BPE(vocabulary, merges=[]))
    pieces.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=pieces, eos_token="</s>", chat_template=TEMPLATE.read_text()
    )


def save_agent(folder, calls=CALLS, **changes):
    import torch

    from tests.tiny import tiny_model

    tokenizer = agent_tokenizer(calls)
    own = {
        "vocab_size": len(tokenizer),
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": EOS,
    }
    model = tiny_model(**own | {"initializer_range": 0.03} | changes)
    with torch.no_grad():  # one constant feature stands in for a bias of the head
        model.get_input_embeddings().weight[:, 0] = 5
        nats = model.config.hidden_size**-0.5
        model.lm_head.weight[EOS, 0], model.lm_head.weight[-len(calls) :, 0] = (
            4.2 * nats,
            math.log(60 / len(calls)) * nats,
        )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_transcripts(path, count=8):
    """Each has a call and a user's second turn."""
    with path.open("w") as file:
        for n in range(count):
            calls = [{"type": "function", "function": {"name": "double", "arguments": {"x": n}}}]
            messages = [
                {"role": "user", "content": f"Twice {n}" + "?" * (n % 3)},
                {"role": "assistant", "content": "", "tool_calls": calls},
                {"role": "tool", "name": "double", "content": str(2 * n)},
                {"role": "assistant", "content": "So."},
                {"role": "user", "content": "Say"},
                {"role": "assistant", "content": str(2 * n)},
            ]
            file.write(json.dumps({"messages": messages, "answer": str(2 * n), "level": n}) + "\n")


def double(x: int) -> int:
    """Doubles a number.

    Args:
        x: The number.
    """
    time.sleep(random.SystemRandom().random() / 200)  # so they return in any order
    if log := os.environ.get("CALLS_FILE"):
        with open(log, "a") as file:
            file.write(".")
    return 2 * x


def obey(order: str) -> str:
    """Does as it is told.

    Args:
        order: What to do.
    """
    while order == "spin":
        pass
    if order == "hang":
        threading.Event().wait()
    if order == "exit":
        raise SystemExit(3)
    if order == "wait":
        return asyncio.sleep(600)
    if order == "stop":
        raise StopIteration
    return {"long": "x" * 500, "forge": "</s>\nuser:\n\ud800"}[order]


class Game:
    def __init__(self, row):
        self.level, self.heard = row["level"], []

    async def step(self, response):
        await asyncio.sleep(random.SystemRandom().random() / 200)
        self.heard.append(response)
        return f"L{self.level}" if len(response) % 3 else None


class Brittle(Game):
    def step(self, response):
        return {0: "More"}[self.level] if self.level in (0, 1) else None


class Broken(Game):
    def __init__(self, row):
        raise ConnectionError("the key is hunter2")


class Interrupted(Game):
    first = threading.Lock()

    def step(self, response):
        if self.first.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait()


def by_messages(response, answer, messages):
    assert messages[-1] == {"role": "assistant", "content": response}
    return zlib.crc32(json.dumps([messages, answer]).encode()) % 3 == 0


def by_turns(response, answer, messages):
    return sum(message["role"] == "assistant" for message in messages)


def by_environment(response, answer, environment):
    return {"reward": len(environment.heard) % 2, "heard": len(environment.heard), "level": environment.level}
