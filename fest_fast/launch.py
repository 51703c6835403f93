"""Puts a run's parts together, cheapest check first, and takes it from its last checkpoint to its end."""

import copy
from contextlib import ExitStack

import torch
import transformers

from .choices import resolve
from .data.streams import open_streams
from .data.tokens import Codec
from .methods import METHODS
from .policy.loading import load_config, load_model, load_tokenizer
from .policy.optimizer import Optimizer
from .policy.policy import Policy
from .ranks import Ranks
from .recipe import Recipe
from .rollout.transformers_engine import TransformersEngine
from .run.checkpoints import Checkpoints
from .run.console import Console
from .run.folder import RunFolder
from .run.metrics import Clock, peak_memory_gib
from .trainer import Learner, Sampler
from .verifier import Verifier


def train(recipe: Recipe, ranks: Ranks) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    method, folder = METHODS[recipe.method], RunFolder(recipe.out, writes=ranks.first)
    with ExitStack() as closing:
        with ranks.failing_together():
            folder.require_usable()
            config = load_config(recipe.model)
            recipe = resolve(recipe, config, ranks.device)
            folder.require_same_run(recipe)
            codec = Codec(*load_tokenizer(recipe.model.path, config), recipe.data.system_prompt)
            streams = open_streams(recipe, codec, method.uses_demos)
            verifier = closing.enter_context(Verifier(recipe.reward.function, timeout=recipe.reward.timeout))
            learner = make_learner(recipe, ranks, load_model(recipe.model.path, config))
            engine = TransformersEngine(learner.policy.model, recipe.rollout, codec.stop_ids)
            closing.enter_context(folder.locked())
            checkpoints = Checkpoints(folder, recipe, learner.optimizer, streams, ranks)
            done = checkpoints.restore()
        folder.begin(recipe, done)
        console = closing.enter_context(Console(recipe, done, speaks=ranks.first))
        console.introduce(ranks, streams, codec)
        _run_steps(
            done, Sampler(recipe, ranks, streams, codec, engine, verifier), learner, checkpoints, console
        )
        with learner.optimizer.masters_in_model():
            folder.save_final(learner.policy.model, codec.tokenizer)
        console.say(f"The trained model is in {folder.final}")


def make_learner(recipe: Recipe, ranks: Ranks, model: transformers.PreTrainedModel) -> Learner:
    """From a resolved recipe and an fp32 model."""
    method, dtype = METHODS[recipe.method], getattr(torch, recipe.model.dtype)
    optimizer = Optimizer(model, recipe.optim, ranks.device, dtype)
    reference = copy.deepcopy(model).requires_grad_(False) if method.uses_reference else None
    policy = Policy(model, reference, recipe)
    return Learner(recipe, ranks, method(recipe, policy), policy, optimizer)


def _run_steps(
    done: int, sampler: Sampler, learner: Learner, checkpoints: Checkpoints, console: Console
) -> None:
    recipe, ranks, folder = learner.recipe, learner.ranks, checkpoints.folder
    for step in range(done + 1, recipe.steps + 1):
        clock = Clock(ranks.device, console.show_phase)
        sampled = sampler.groups(step, clock)
        metrics = {"step": step, **learner.learn(step, sampled, clock), **clock.metrics()}
        metrics["peak_memory_gib"] = max(ranks.gather(peak_memory_gib(ranks.device)))
        if recipe.log.rollouts_every and step % recipe.log.rollouts_every == 0:
            folder.log_rollouts(step, sampled, recipe.optim.updates_per_step)
        folder.log_metrics(metrics)
        checkpoints.save_if_due(step)
        console.report(metrics)
