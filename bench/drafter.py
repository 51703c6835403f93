"""Tokens a round from vLLM's suffix drafter, replaying published responses under Triton's interpreter.

A draft counts as accepted where it equals the published token, which is how often exact sampling accepts it.
"""

import gzip
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from fest_fast.rollout.vllm_arguments import speed_arguments
from fest_fast.rollout.vllm_internals import replace_corpus

from .lengths import LIMIT

DRAFTS = 3
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_WINDOW = 12  # tokens: the interpreter is too slow for whole responses


def make_drafter(drafts: int, longest: int) -> Any:
    """vLLM's own, on the CPU, with the settings that our engine gives it and one slot."""
    for module in ("tests.real_vllm.interpreter", "tests.real_vllm.vllm_on_cpu", "vllm.v1.worker.cpu.shm"):
        import_module(module)
    from vllm.config import SpeculativeConfig
    from vllm.v1.worker.gpu.spec_decode.suffix.speculator import SuffixSpeculator
    from vllm.v1.worker.gpu.states import RequestState

    ours = speed_arguments(drafts, {}, longest, on_gpu=False)["speculative_config"]
    config = SimpleNamespace(
        speculative_config=SpeculativeConfig(**ours),
        scheduler_config=SimpleNamespace(max_num_seqs=1),
        model_config=SimpleNamespace(max_model_len=longest),
    )
    cpu = torch.device("cpu")
    drafter = SuffixSpeculator(config, cpu, RequestState(1, longest, longest, drafts, 2**20, cpu, 1, True))
    drafter.block_l, drafter.n_blocks = longest, 1  # the same search, in fewer of the interpreter's steps
    return drafter


def replay(drafter: Any, response: Sequence[int], start: int, stop: int) -> tuple[int, int]:
    """The tokens and rounds that it takes from `start` to `stop` or just past it."""
    slots, done, rounds = drafter.req_states, start, 0
    batch = SimpleNamespace(num_reqs=1, idx_mapping=torch.zeros(1, dtype=torch.int32))
    slots.all_token_ids.gpu[0, : len(response)] = torch.tensor(response)
    while done < min(stop, len(response)):
        slots.total_len.gpu[0] = done
        sampled, last = torch.ones(1, dtype=torch.int32), torch.tensor([response[done - 1]])
        (draft,) = drafter.propose(batch, *[None] * 4, sampled, None, last, *[None] * 3).tolist()
        accepted = int(np.cumprod([a == b for a, b in zip(draft, response[done:], strict=False)]).sum())
        done, rounds = min(done + accepted + 1, len(response)), rounds + 1
    return done - start, rounds


def tokens_a_round(
    drafter: Any, responses: list[list[int]], earlier: list[list[int]] | None, windows: int
) -> dict[str, float]:
    """Over windows that start at random tokens. `earlier` has another response to each one's prompt."""
    lengths, random = np.array([len(each) for each in responses]), np.random.default_rng(0)
    places = random.choice(len(responses), windows, p=lengths / lengths.sum()).tolist()
    replace_corpus(
        drafter, [([], np.array(earlier[place])) for place in sorted(set(places))] if earlier else []
    )
    starts = random.integers(1, lengths[places]).tolist()
    tokens, rounds = np.array(
        [
            replay(drafter, responses[n], start, start + _WINDOW)
            for n, start in zip(places, starts, strict=True)
        ]
    ).T
    ratio = tokens.sum() / rounds.sum()
    error = (tokens - ratio * rounds).std() / rounds.mean() / windows**0.5
    return {"tokens_a_round": ratio, "standard_error": error, "rounds": int(rounds.sum())}


def main(windows: int) -> list[dict[str, Any]]:
    drafter = make_drafter(DRAFTS, LIMIT)
    from transformers import AutoTokenizer  # it imports Triton, which must know of the interpreter first

    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    with gzip.open(Path(os.environ["FEST_SHARED"], "verifier/responses.jsonl.gz")) as file:
        rows = [json.loads(line) for line in file]

    def responses(source: str) -> list[list[int]]:
        texts = [row["response"] for row in rows if row["source"] == source]
        return tokenizer(texts, truncation=True, max_length=LIMIT)["input_ids"]

    qwen, base = (responses(f"qwen2.5-math-7b-{kind}:minerva_math") for kind in ("instruct", "base"))
    cases = [
        ("DeepSeek-R1 on OpenR1", "none", responses("deepseek-r1:openr1"), None),
        ("Qwen2.5-Math-7B-Instruct on Minerva", "none", qwen, None),
        ("Qwen2.5-Math-7B-Instruct on Minerva", "one, by its base model", qwen, base),
    ]
    return [
        {"name": name, "earlier": label, **tokens_a_round(drafter, own, earlier, windows)}
        for name, label, own, earlier in cases
    ]


if __name__ == "__main__":
    print(json.dumps(main(int(sys.argv[1]))))
