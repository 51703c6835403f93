"""Whether `grad_vocab` harms training, beside bf16 and another seed: python -m bench.grad_vocab_training

The exact run samples. Each arm with its seed trains on the same rollouts, so only the arithmetic differs.
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pyarrow.parquet as pq
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, AutoTokenizer

import fest_fast
from fest_fast.records import Rollout
from fest_fast.rollout.loop import SamplingLoop

from .real_states import MODELS
from .record import RESULTS, Record
from .timing import default_device

_ARMS: dict[str, dict[str, Any]] = {
    "grad_vocab 0.1": {"model.grad_vocab": 0.1},
    "bf16": {"model.dtype": "bfloat16"},
    "another seed": {"seed": 1},
}
_PRODUCTS = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten.bmm.default)
_FLAGS = {
    "model.dtype": "float32",
    "data.max_prompt_tokens": 96,
    "data.shots": 32,
    "rollout.prompts": 4,
    "rollout.demo_prompts": 2,
    "rollout.group_size": 4,
    "rollout.max_tokens": 64,
    "rollout.max_logprob_gap": float("inf"),  # the arms are a little off the policy that sampled
    "checkpoint.every": 0,
    "log.tensorboard": False,
}


class _ProductsInFp32(TorchDispatchMode):
    """bf16 products as a GPU makes them, summed in fp32 and then rounded. A CPU's own are slow."""

    def __torch_dispatch__(self, operator: Any, types: Any, given: Any = (), keywords: Any = None) -> Any:
        if operator in _PRODUCTS and given[0].dtype == torch.bfloat16 and given[0].is_cpu:
            return operator(*(x.float() for x in given), **keywords or {}).bfloat16()
        return operator(*given, **keywords or {})


def _sampling_once() -> AbstractContextManager[Any]:
    """A call with a seed that was seen before gets that call's rollouts."""
    sample, seen = SamplingLoop.sample, dict[int, list[list[Rollout]]]()

    def replay(
        loop: SamplingLoop, requests: Any, seed: int, settings: Any, on_group: Callable[..., None]
    ) -> Any:
        if seed not in seen:
            seen[seed] = sample(loop, requests, seed, settings)
        groups = [
            [
                Rollout(x.prompt, x.response, cut_off=x.cut_off, engine_logprobs=x.engine_logprobs)
                for x in group
            ]
            for group in seen[seed]
        ]
        for place, group in enumerate(groups):
            on_group(place, group)
        return groups

    return patch.object(SamplingLoop, "sample", replay)


def _held_out(data: Path) -> dict[str, list[list[int]]]:
    """GSM8K's test problems as chats, which are like the demos; and R1's traces, which are not."""
    tokenizer = AutoTokenizer.from_pretrained(MODELS[0])
    rows = [json.loads(line) for line in (data / "eval/gsm8k.jsonl").read_text().splitlines()[:6]]
    chats = [
        [{"role": "user", "content": x["question"]}, {"role": "assistant", "content": x["answer"]}]
        for x in rows
    ]
    traces = [
        turns[0]["content"] for turns in pq.read_table(data / "openr1-100.parquet")["target"].to_pylist()
    ]
    return {
        "gsm8k": [tokenizer.apply_chat_template(chat)["input_ids"] for chat in chats],
        "traces": [tokenizer.encode(text, truncation=True, max_length=256) for text in traces[:4]],
    }


@torch.no_grad()
def _logprobs(model: str | Path, texts: dict[str, list[list[int]]]) -> Iterator[tuple[str, Tensor]]:
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).eval()
    for name, each in texts.items():
        yield name, torch.cat([loaded(torch.tensor([ids])).logits[0].log_softmax(-1) for ids in each])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--steps", type=int, default=12)
    options, data = parser.parse_args(arguments), Path(os.environ.get("FEST_SHARED", "../shared"), "data")
    flags = _FLAGS | {"steps": options.steps, "optim.decay_steps": options.steps}
    flags["data.demos"] = str(data / "gsm8k-train.jsonl")
    record = Record(
        options.out, "training-grad_vocab", default_device(), model=MODELS[0], steps=options.steps
    )
    texts = _held_out(data)
    with TemporaryDirectory() as folder, _sampling_once():

        def train(name: str, changes: dict[str, Any]) -> fest_fast.Run:
            with _ProductsInFp32() if name == "bf16" else nullcontext():
                return fest_fast.train("quickstart", flags | changes | {"out": f"{folder}/{name}"})

        exact = dict(_logprobs(train("exact", {}).path / "final", texts))
        for name, changes in [("before training", None), *_ARMS.items()]:
            run, row = train(name, changes) if changes else None, dict[str, Any](name=name)
            for text, theirs in _logprobs(run.path / "final" if run else MODELS[0], texts):
                change = exact[text].double() - theirs
                row[f"kl/{text}"] = float((exact[text].double().exp() * change).sum(-1).mean())
                row[f"change/{text}"] = float(change.square().mean().sqrt())  # nearly all in cold columns
            if run and "left_out" in run.metrics[0]:
                row["left_out"] = max(x for line in run.metrics for x in line["left_out"])
                row["last_share"] = run.metrics[-1]["grad_vocab"]
            record.add(row)
            print(row, flush=True)


if __name__ == "__main__":
    main()
