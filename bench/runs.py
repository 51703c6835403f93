"""Whole runs of the real command on random weights, for step.py and overnight.py."""

import json
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, LlamaConfig, PreTrainedTokenizerFast

from .process import measure_in_subprocess
from .workload import GROUP_SIZE, UPDATES, Workload

Row = dict[str, Any]
_UPDATE_PHASES = ("seconds/old_logprobs", "seconds/backward", "seconds/optimizer")
_REPLAYING = {"rollout.engine": "transformers", "rollout.max_logprob_gap": "inf"}


def whole_step(workload: Workload, has_vllm: bool) -> Iterator[Row]:
    """FEST-GRPO, with stop ids so many that a random model's responses have the workload's mean length."""
    limit, prompt = lengths_of(workload, has_vllm)
    mean = limit * 3 // 10
    stops = max(workload.config().vocab_size // mean, 1)
    with made_up(workload, prompt, demo=limit // 2, stops=stops) as settings:
        last = steps_of("fest-grpo", settings | {"rollout.max_tokens": limit})[-1]
    seconds = {key: value for key, value in last.items() if key.startswith("seconds")}
    yield {"whole_step": f"responses of about {mean:,} tokens and at most {limit:,}", **seconds}


def lengths_of(workload: Workload, has_vllm: bool) -> tuple[int, int]:
    """A response's limit, and a prompt's length."""
    # On a GPU, the embedded engine would take minutes over the full lengths.
    limit = workload.limit // (8 if workload.shrink == 1 and not has_vllm else 1)
    return limit, max(128 // workload.shrink, 2)


def short_responses(workload: Workload) -> Iterator[Row]:
    """The update phase where the prompts are most of the tokens."""
    with made_up(workload, prompt=200, demo=15, stops=1) as settings:
        for method in ("grpo", "fest-grpo"):
            last = steps_of(method, settings | _REPLAYING | {"rollout.max_tokens": 20}, "short")[-1]
            yield {"short_responses": method, "seconds": sum(last[key] for key in _UPDATE_PHASES)}


def host_wait(data: Path) -> Iterator[Row]:
    """The paper's step on two CPU ranks, with the R1 traces in `data` as responses, and sleep for the GPU."""
    with tempfile.TemporaryDirectory() as folder:
        config = _as_llama(Workload(48).config())
        config.vocab_size, config.num_hidden_layers = 49_152, 1
        tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
        config.eos_token_id = tokenizer.eos_token_id
        for part in (Workload.model_of(config, torch.device("cpu")), tokenizer):
            part.save_pretrained(folder)
        settings = {"model.path": folder, "data.problems": data, "data.shots": "all", "steps": 4}
        run = partial(steps_of, "fest-grpo", settings | _REPLAYING | {"method": "bench.replayed:Sleeping"})
        yield {"host_wait": "groups end as their lengths have it", **run("r1", ranks=2)[0]}
        yield {"host_wait": "all groups end together", **run("r1-together", ranks=2)[0]}


@contextmanager
def made_up(
    workload: Workload,
    prompt: int,
    demo: int,
    stops: int,
    tied: float = 0.0,
    edit: Callable[[Any], None] = lambda model: None,
) -> Iterator[dict[str, Any]]:
    """A model whose tokens are numbers, and problems for it. Yields the settings that name them."""
    config, count = _as_llama(workload.config()), UPDATES * workload.groups
    config.eos_token_id, random = list(range(stops)), np.random.default_rng(0)
    words = Tokenizer(models.WordLevel({f"<{n}>": n for n in range(config.vocab_size)}, unk_token="<0>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()

    def text(length: int) -> str:
        return " ".join(f"<{n}>" for n in random.integers(stops, config.vocab_size, length))

    with tempfile.TemporaryDirectory() as folder:
        edit(model := Workload.model_of(config, torch.device("cpu")))
        model.save_pretrained(folder)
        del model
        PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<0>").save_pretrained(folder)
        answers = ["0" if place < round(tied * count) else "1" for place in range(count)]
        rows = [{"problem": text(prompt), "answer": answer, "demo": text(demo)} for answer in answers]
        (data := Path(folder, "data.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
        sizes = {"data.shots": count, "rollout.prompts": count, "rollout.demo_prompts": count, "steps": 2}
        sizes |= {"rollout.group_size": GROUP_SIZE, "data.max_prompt_tokens": prompt}
        named = {"model.path": folder, "data.problems": data, "reward.function": "bench.reward:coin"}
        yield named | sizes | {"optim.skip_grad_norm": "inf"}


def _as_llama(config: Any) -> Any:
    """Of the same shape. With Qwen2's config, transformers would load any tokenizer as Qwen2's."""
    kept = vars(LlamaConfig()).keys() & vars(config).keys()
    settings = {name: getattr(config, name) for name in kept if not name.startswith("_")}
    return LlamaConfig(**settings | {"attention_bias": True})


def steps_of(recipe: str, settings: dict[str, Any], responses: str = "sampled", ranks: int = 1) -> list[Row]:
    flags = [f"--{key}={str(x).lower() if isinstance(x, bool) else x}" for key, x in settings.items()]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port}"
    )
    with (
        tempfile.TemporaryDirectory() as out,
        patch.dict(os.environ, {"CUDA_VISIBLE_DEVICES": ""} if ranks > 1 else {}),
    ):
        arguments = [responses, out, recipe, "--checkpoint.every", 0, *flags]
        return list(measure_in_subprocess("bench.replayed", arguments, torchrun.split() if ranks > 1 else []))
