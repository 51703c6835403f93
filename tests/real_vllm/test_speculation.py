"""vLLM's own drafter and rejection sampler: on the GPU, or else under Triton's interpreter."""

from dataclasses import replace
from functools import cache
from importlib import import_module

import numpy as np
import pytest
import torch

from fest_fast.model.weights import Weights
from fest_fast.recipe.schema import ModelSettings, Recipe, RolloutSettings
from fest_fast.rollout.loop import GroupRequest
from tests.trainer.sampling import assert_loops_only_shorten, assert_stop_strings_only_shorten, sample

pytestmark = [pytest.mark.vllm, pytest.mark.usefixtures("own_process")]
OWN = {"max_num_seqs": 32, "max_num_batched_tokens": 256}
SETTINGS = RolloutSettings(tensor_parallel=1, group_size=4, max_tokens=6, temperature=0.35, vllm=OWN)
PROMPT = [7, 8, 11, 12, 6]
on_the_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU holds one engine a process")


def prepare():
    if not torch.cuda.is_available():
        import_module("tests.real_vllm.interpreter")
        import_module("tests.real_vllm.vllm_on_cpu")


@cache
def engine_and_model(folder, speculation=2):
    from transformers import AutoModelForCausalLM

    from fest_fast.distributed.ranks import Ranks
    from fest_fast.rollout.vllm_engine import VllmEngine

    ranks = Ranks()
    model = AutoModelForCausalLM.from_pretrained(folder).to(ranks.device)
    settings = ModelSettings(path=str(folder), dtype="float32")
    recipe = Recipe(model=settings, rollout=replace(SETTINGS, speculation=speculation))
    weights = Weights(model, model.dtype, ranks.device)
    return VllmEngine(recipe, ranks, model.config, 32, weights, 0), model


@torch.no_grad()
def test_the_sampled_distribution_is_kept(tiny_folder):
    """Each statistic is a sum of (what was sampled - its expectation), so it is a standard normal."""
    engine, model = engine_and_model(tiny_folder)
    request = GroupRequest(PROMPT, SETTINGS.max_tokens, drafts=[np.array([6, 6, 23, 23, 23, 2])])
    (group,) = sample(engine, [request], replace(SETTINGS, group_size=32))
    ids = torch.tensor([PROMPT + response for response, _ in group], device=model.device)
    previous, sampled = ids[:, len(PROMPT) - 1 : -1, None], ids[:, len(PROMPT) :, None]
    logprobs = (model(ids).logits[:, len(PROMPT) - 1 : -1] / SETTINGS.temperature).log_softmax(-1)
    given = torch.tensor([values for _, values in group], device=model.device)
    assert (given - logprobs.gather(-1, sampled)[..., 0]).abs().max() < (2e-2 if ids.is_cuda else 1e-4)
    assert engine.counts["drafts_accepted"] > 30

    repeats = torch.zeros_like(logprobs).scatter(-1, previous, 1)  # what this model's drafts mostly are
    for name, value in (("log-prob", logprobs), ("repeats", repeats)):
        centred = value - (logprobs.exp() * value).sum(-1, keepdim=True)
        score = centred.gather(-1, sampled).sum() / (logprobs.exp() * centred**2).sum().sqrt()
        assert abs(score) < 3, f"{name}: {score:.1f} standard deviations"


def test_tokens_depend_on_the_seed_and_the_drafts_alone(tiny_folder):
    engine, _ = engine_and_model(tiny_folder)
    drafts = [np.array([place % 24, 23, 23, 23]) for place in range(6)]
    first, plain, again = (
        sample(engine, [GroupRequest(PROMPT, drafts=given)], SETTINGS, seed=5)
        for given in (drafts, (), drafts)
    )
    assert first == again != plain


@on_the_cpu
def test_the_drafter_learns_earlier_responses_and_forgets_them():
    from bench.drafter import make_drafter, replay
    from fest_fast.rollout.vllm_internals import replace_corpus

    drafter, response = make_drafter(drafts=3, longest=64), list(range(100, 120))
    others = [([3], np.arange(first, first + 70)) for first in (200, 300)]  # more than it has slots
    replace_corpus(drafter, [others[0], (PROMPT, np.array(response)), others[1]])
    assert replay(drafter, PROMPT + response, len(PROMPT), len(PROMPT) + 12) == (12, 3)
    replace_corpus(drafter, others)
    assert replay(drafter, PROMPT + response, len(PROMPT), len(PROMPT) + 4) == (4, 4)


@on_the_cpu
def test_a_short_probe_changes_no_token(tiny_folder):
    engine, _ = engine_and_model(tiny_folder, speculation=0)
    settings = replace(SETTINGS, group_size=2, temperature=1.0)
    (whole,), (short,) = (
        sample(engine, [GroupRequest(PROMPT, logprob_tokens=first)], settings)
        for first in (settings.max_tokens, 2)
    )
    assert short == [(ids, logprobs[:2]) for ids, logprobs in whole]


@on_the_cpu
@pytest.mark.parametrize(("speculation", "probe"), [(0, 2), (2, SETTINGS.max_tokens)])
def test_a_stop_string_ends_a_response_past_a_probe_and_among_drafts(tiny_folder, speculation, probe):
    engine, _ = engine_and_model(tiny_folder) if speculation else engine_and_model(tiny_folder, speculation=0)
    request = GroupRequest(PROMPT, probe, drafts=[np.array([6, 6, 6, 6, 6, 6])])
    settings = replace(SETTINGS, temperature=0.35 if speculation else 1)
    assert_stop_strings_only_shorten(engine, request, settings)


@on_the_cpu
@pytest.mark.parametrize(("speculation", "probe"), [(0, 2), (2, SETTINGS.max_tokens)])
def test_a_loop_is_cut_past_a_probe_and_among_drafts(tiny_folder, speculation, probe):
    engine, _ = engine_and_model(tiny_folder) if speculation else engine_and_model(tiny_folder, speculation=0)
    request = GroupRequest(PROMPT, probe, drafts=[np.array([6, 6, 6, 6, 6, 6])])
    assert_loops_only_shorten(engine, request, SETTINGS, stride=1, looks=[1, 99])
