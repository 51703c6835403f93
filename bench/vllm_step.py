"""Samples steps of forced lengths with one way of running vLLM. bench/sampling.py starts it for each way."""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from fest_fast.data.stops import Stops
from fest_fast.model.weights import Weights
from fest_fast.recipe.schema import ModelSettings, Recipe, RolloutSettings
from fest_fast.rollout.loop import GroupRequest, SamplingLoop, _Response
from fest_fast.rollout.vllm_engine import VllmEngine
from fest_fast.rollout.vllm_memory import sharing_arguments

from .lengths import GROUP_SIZE, LIMIT

DRAFTS = 3
ACCEPTANCE = 0.39  # of each further draft: 1.6 tokens a round. Random weights would accept none
_H100, _H100_CACHE = "NVIDIA H100 80GB HBM3", 1_700_000
_TRAINER_BYTES = 14  # a parameter: masters, two moments and the reference

Sampling = Callable[[list[list[int]], int], int]  # prompts and a limit, to the number of tokens sampled


class Setup(NamedTuple):
    folder: str
    config: Any
    ranks: Any
    longest: int
    policy: Any


def measure(start: Callable[[Setup], tuple[Any, Sampling]], folder: str) -> list[dict[str, Any]]:
    """`start` returns vLLM's LLM and how to sample. `folder` has the model's config and steps.json."""
    plan = json.loads(Path(folder, "steps.json").read_text())
    config, shrink, stubbed = (
        AutoConfig.from_pretrained(folder),
        plan["shrink"],
        not torch.cuda.is_available(),
    )
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1", VLLM_LOGGING_LEVEL="ERROR")
    if stubbed:
        from . import simulated_gpu

        simulated_gpu.simulate(_H100, _H100_CACHE // shrink, ACCEPTANCE)
        ranks, policy = simulated_gpu.RANKS, torch.nn.Module()
    else:
        ranks = SimpleNamespace(device=torch.device("cuda", 0), rank=0, count=1, first=True)
        with ranks.device:
            policy = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            policy.trainer_state = torch.empty(_TRAINER_BYTES * policy.num_parameters(), dtype=torch.uint8)
    llm, sample = start(Setup(folder, config, ranks, (1024 + LIMIT) // shrink, policy))
    core = llm.llm_engine.engine_core.engine_core
    forced: list[int] = []
    seen = _force_lengths(core.scheduler, forced)
    looks = _timing_looks_for_loops()
    worker = simulated_gpu.worker_of(llm) if stubbed else None
    rows = []
    for stage, (prompt_lengths, response_lengths) in plan["steps"].items():
        forced[:], random = response_lengths, np.random.default_rng(0)
        sample([[2]] * len(prompt_lengths), 2)  # warms up
        prompts = [random.integers(2, config.vocab_size, length).tolist() for length in prompt_lengths]
        seen.clear()
        looks.clear()
        if worker:
            worker.reset_counts()
        rounds, clock = core.num_executed_steps, time.thread_time if worker else time.perf_counter
        began = clock()
        tokens = sample(prompts, LIMIT // shrink)
        took = clock() - began
        if tokens != sum(forced):
            raise RuntimeError(
                f"{tokens:,} tokens were sampled, and not the {sum(forced):,} that were forced"
            )
        row = {"stage": stage, "tokens": tokens, "rounds": core.num_executed_steps - rounds}
        row["preemptions"] = sum(request.num_preemptions for request in seen)
        if worker:
            row["rounds_without_graph"] = worker.counts["decode_rounds_without_graph"]
            row["host_us_per_token"] = 1e6 * (took - worker.seconds) / tokens
            row |= {"looking_for_loops": sum(looks) / (took - worker.seconds)} if looks else {}
        else:
            row["tokens_per_second"] = tokens / took
        rows.append(row)
    return rows


def _timing_looks_for_loops() -> list[float]:
    """Within one run, since two runs differ by more than this costs. Returns the seconds of each look."""
    look, seconds = _Response.loop_cut, []

    def timed(response: _Response) -> int | None:
        began, cut = time.thread_time(), look(response)
        seconds.append(time.thread_time() - began)
        return cut

    _Response.loop_cut = timed  # type: ignore[method-assign, assignment]
    return seconds


def _force_lengths(scheduler: Any, lengths: list[int]) -> list[Any]:
    """A response's seed is its place. Returns a list to which the scheduler's requests are added."""
    add, seen = scheduler.add_request, []

    def add_request(request: Any) -> None:
        request.max_tokens = min(request.max_tokens, lengths[request.sampling_params.seed])
        seen.append(request)
        add(request)

    scheduler.add_request = add_request
    return seen


def _set_acceptance() -> dict[str, Any]:
    rates = [ACCEPTANCE**place for place in range(1, DRAFTS + 1)]
    return {"rejection_sample_method": "synthetic", "synthetic_acceptance_rates": rates}


def _ours(setup: Setup, speculates: bool, cuts_loops: bool = False) -> tuple[Any, Sampling]:
    own = {"speculative_config": _set_acceptance()} if speculates else {}
    rollout = RolloutSettings(tensor_parallel=1, speculation=DRAFTS if speculates else 0, vllm=own)
    recipe = Recipe(model=ModelSettings(path=setup.folder, dtype="bfloat16"), rollout=rollout)
    weights = Weights(setup.policy, torch.bfloat16, setup.ranks.device)
    engine = VllmEngine(recipe, setup.ranks, setup.config, setup.longest, weights, 0)
    loop = SamplingLoop(engine, Stops([]), setup.ranks)

    def sample(prompts: list[list[int]], limit: int) -> int:
        # A probe of whole responses, which costs more than a run's: a shorter one would undo the forcing.
        requests = [GroupRequest(prompts[0], logprob_tokens=limit), *map(GroupRequest, prompts[1:])]
        settings = RolloutSettings(group_size=GROUP_SIZE, max_tokens=limit, cut_loops=cuts_loops)
        groups = loop.sample(requests, 0, settings)
        return sum(len(rollout.response) for group in groups for rollout in group)

    return engine._llm, sample


def _defaults(setup: Setup, speculates: bool) -> tuple[Any, Sampling]:
    """With our share of the memory, and with no log-probs, sleep or new weights."""
    from vllm import LLM, SamplingParams

    drafter = {"method": "suffix", "num_speculative_tokens": DRAFTS, **_set_acceptance()}
    llm = LLM(
        setup.folder,
        load_format="dummy",
        dtype="bfloat16",
        max_model_len=setup.longest,
        skip_tokenizer_init=True,
        speculative_config=drafter if speculates else None,
        **sharing_arguments(),
    )

    def sample(prompts: list[list[int]], limit: int) -> int:
        settings = [
            SamplingParams(n=GROUP_SIZE, max_tokens=limit, seed=seed, ignore_eos=True, detokenize=False)
            for seed in range(0, len(prompts) * GROUP_SIZE, GROUP_SIZE)
        ]
        results = llm.generate([{"prompt_token_ids": ids} for ids in prompts], settings, use_tqdm=False)
        return sum(len(each.token_ids) for result in results for each in result.outputs)

    return llm, sample


if __name__ == "__main__":
    folder, way, drafts = sys.argv[1:]
    ways: dict[str, Callable[[Setup, bool], tuple[Any, Sampling]]] = {
        "ours": _ours,
        "loops": partial(_ours, cuts_loops=True),
        "defaults": _defaults,
    }
    print(json.dumps(measure(lambda setup: ways[way](setup, drafts == "True"), folder)))
