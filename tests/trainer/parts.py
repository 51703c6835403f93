"""A learner on a tiny model, made-up groups for it, and the parameters of a sweep."""

import random

import pytest
import torch

from fest_fast.distributed.ranks import Ranks
from fest_fast.methods import Group, Prompt, Rollout, Trace
from fest_fast.plan.auto import resolve
from fest_fast.plan.devices import present
from fest_fast.recipe.schema import Recipe
from fest_fast.training.learner import Learner
from fest_fast.verifier import Verdict
from tests.tiny import tiny_model


def sweep(cases, quick):
    """The parameters of a long sweep, of which `make test` runs those in `quick`."""
    assert set(quick) <= set(cases)
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]


def tiny_learner(model=None, **changes):
    """Keys are written with __ for the dot."""
    model, ranks = model or tiny_model(), Ranks()
    settings = {"model.dtype": "float32", "rollout.max_tokens": 12, "rollout.max_logprob_gap": float("inf")}
    settings |= {"rollout.engine": "transformers", "data.max_prompt_tokens": 8}
    recipe = Recipe().changed(settings | {key.replace("__", "."): value for key, value in changes.items()})
    return Learner(resolve(recipe, model.config, present(ranks.device)), ranks, model)


def made_up(rewards, seed=0, demos=False):
    """A group of ragged rollouts for each list of rewards."""
    draw, groups = random.Random(seed), []

    def ids(most):
        return [draw.randrange(3, 20) for _ in range(draw.randint(1, most))]

    for group in rewards:
        prompt, rollouts = ids(6), []
        for reward in group:
            response, verdict = ids(12), Verdict(reward >= 1, "function", reward)
            logprobs = torch.zeros(len(response))
            rollouts.append(
                Rollout(prompt, response, engine_logprobs=logprobs, text="", cut_off=False, verdict=verdict)
            )
        groups.append(Group(Prompt(prompt, "", Trace(prompt, ids(12)) if demos else None), rollouts))
    return groups


def rollouts_of(groups):
    return [rollout for group in groups for rollout in group.rollouts]
