"""Whole runs of the real command on random weights, for bench/step.py."""

import json
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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


def whole_step(workload: Workload, has_vllm: bool) -> Iterator[Row]:
    """FEST-GRPO, with stop ids so many that a random model's responses have the workload's mean length."""
    # On a GPU, the embedded engine would take minutes over the full lengths.
    limit = workload.limit // (8 if workload.shrink == 1 and not has_vllm else 1)
    mean, prompt = limit * 3 // 10, max(128 // workload.shrink, 2)
    stops = max(workload.config().vocab_size // mean, 1)
    with _made_up(workload, prompt, demo=limit // 2, stops=stops) as flags:
        last = _run([*flags, "--rollout.max_tokens", limit], "sampled")
    yield {"whole_step": f"responses of about {mean:,} tokens and at most {limit:,}", **last}


def short_responses(workload: Workload) -> Iterator[Row]:
    """The update phase where the prompts are most of the tokens."""
    with _made_up(workload, prompt=200, demo=15, stops=1) as flags:
        for method in ("grpo", "fest-grpo"):
            more = ["--method", method, "--rollout.max_tokens", 20, "--rollout.engine", "transformers"]
            last = _run([*flags, *more, "--rollout.max_logprob_gap", "inf"], "short")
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
        flags = ["--model.path", folder, "--data.problems", data, "--data.shots", "all", "--steps", 4]
        flags += ["--method", "bench.replayed:Sleeping", "--rollout.engine", "transformers"]
        flags += ["--rollout.max_logprob_gap", "inf"]
        yield {"host_wait": "groups end as their lengths have it", **_run(flags, "r1", ranks=2)}
        yield {"host_wait": "all groups end together", **_run(flags, "r1-together", ranks=2)}


@contextmanager
def _made_up(workload: Workload, prompt: int, demo: int, stops: int) -> Iterator[list[object]]:
    """A model whose tokens are numbers, and problems for it. Yields the flags that name them."""
    config, count = _as_llama(workload.config()), UPDATES * workload.groups
    config.eos_token_id, random = list(range(stops)), np.random.default_rng(0)
    words = Tokenizer(models.WordLevel({f"<{n}>": n for n in range(config.vocab_size)}, unk_token="<0>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()

    def text(length: int) -> str:
        return " ".join(f"<{n}>" for n in random.integers(stops, config.vocab_size, length))

    with tempfile.TemporaryDirectory() as folder:
        Workload.model_of(config, torch.device("cpu")).save_pretrained(folder)
        PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<0>").save_pretrained(folder)
        rows = [{"problem": text(prompt), "answer": "1", "demo": text(demo)} for _ in range(count)]
        (data := Path(folder, "data.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
        sizes = {"data.shots": count, "rollout.prompts": count, "rollout.demo_prompts": count, "steps": 2}
        sizes |= {"rollout.group_size": GROUP_SIZE, "data.max_prompt_tokens": prompt}
        named = {"model.path": folder, "data.problems": data, "reward.function": "bench.reward:coin"}
        yield [f"--{key}={value}" for key, value in (named | sizes | {"optim.skip_grad_norm": "inf"}).items()]


def _as_llama(config: Any) -> Any:
    """Of the same shape. With Qwen2's config, transformers would load any tokenizer as Qwen2's."""
    kept = vars(LlamaConfig()).keys() & vars(config).keys()
    return LlamaConfig(**{name: getattr(config, name) for name in kept if not name.startswith("_")})


def _run(flags: list[Any], responses: str, ranks: int = 1) -> Row:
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
        arguments = [responses, out, "--checkpoint.every", 0, *flags]
        return dict(measure_in_subprocess("bench.replayed", arguments, torchrun.split() if ranks > 1 else []))
