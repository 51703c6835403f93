"""Builds a trainer from a recipe, runs it, and saves its model."""

from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from ..distributed.ranks import Ranks
from ..distributed.signals import Stop
from ..errors import InputError
from ..evaluation.during_training import TrainingEvaluation
from ..evaluation.evaluator import Evaluator, RowGrading
from ..evaluation.suite import how_computed
from ..methods.state import MethodState
from ..model.loading import load_as_stored, load_model, quiet_transformers
from ..model.parts import decoder_layers
from ..model.preflight import check_fast_parts
from ..model.saving import save_model
from ..plan.devices import explaining_lack_of_memory, spare_host_memory
from ..progress import progress
from ..recipe.schema import Recipe
from ..records import Stateful
from ..rollout.grading import Grading
from ..rollout.history import History
from ..rollout.sampler import Sampler
from ..run.base import keep_base
from ..run.checkpoint_files import weights_checksum
from ..run.checkpoints import Checkpoints
from ..run.console import Console
from ..run.folder import RunFolder
from ..run.log import RunLog
from ..run.origin import config_record
from ..run.rollouts import rollout_rows
from ..run.trackers import Trackers
from ..run.watchdog import watching
from .build import make_engine, make_learner, try_worst_case
from .inputs import Inputs, read_inputs, require_same_run
from .learner import Learner
from .summary import disk_lines, set_up_lines
from .trainer import Trainer

_OUT_OF_MEMORY = "`fest-fast plan` on this recipe shows what to change"


def train(asked: Recipe, ranks: Ranks) -> None:
    folder = RunFolder(asked.out, writes=ranks.first)
    with ExitStack() as stack, quiet_transformers(), explaining_lack_of_memory(_OUT_OF_MEMORY):
        opened, console = stack.enter_context, stack.enter_context(Console(asked.steps, speaks=ranks.first))
        with ranks.failing_together():
            inputs = read_inputs(asked, folder, ranks, opened)
        recipe, codec, streams, suite = inputs.recipe, inputs.codec, inputs.streams, inputs.suite
        learner, origin = _load(inputs, ranks, has_begun=bool(inputs.branch) or folder.has_begun())
        weights, meter, history = learner.weights, learner.meter, History()
        with ranks.failing_together():
            opened(folder.locked(recipe.steps))
            require_same_run(recipe, folder)  # another may have begun here while this one loaded
        opened(watching(folder.stacks, ranks, float(recipe.log.hang_minutes)))

        lines = set_up_lines(inputs, ranks)
        lasting: list[Stateful] = [learner.optimizer, history]
        of_the_method = partial(_method_anew, learner, inputs)
        if inputs.branch:
            with ranks.failing_together():
                lines.append(inputs.branch.load(lasting, of_the_method, origin, ranks))
        parts: list[Stateful] = [*lasting, MethodState(learner.method), streams]
        checkpoints = Checkpoints(recipe.checkpoint, recipe.steps, folder, ranks, parts, origin)
        if done := checkpoints.restore(console.say, lasting, of_the_method):
            lines.append(f"resuming after step {done}")
        elif inputs.branch:
            done = inputs.branch.parent.step
        console.say(f"{recipe.method} on {recipe.model.path}, into {recipe.out}")
        console.summarise(lines, disk_lines(inputs, folder, ranks, done) if ranks.first else [])

        # vLLM's ranks start together, so a failure here must end this rank at once and not wait for them.
        engine = make_engine(recipe, ranks, weights, codec.stop_ids, suite.longest if suite else 0)
        console.summarise(opened(closing(engine)).summary)
        opened(checkpoints)  # after the engine, so that the last one is whole before the engine closes
        meter.announce, meter.asleep_bytes = console.show_phase, engine.asleep_bytes
        if not (background := checkpoints.use_background(spare_host_memory())):
            console.summarise(["a step waits for each checkpoint: see checkpoint.background"])
        recipe, trackers = recipe.filled({"checkpoint.background": background}), opened(Trackers(console.say))
        with ranks.failing_together():
            if recipe.model.preflight:
                fits = f"a micro-batch of {try_worst_case(learner, recipe):,} tokens fits"
                console.summarise([f"the fast parts match plain torch, and {fits}"])
            console.summarise(folder.begin(recipe, asked, done))
            keep_base(folder, inputs.base, inputs.config, recipe)
            if ranks.first:
                trackers.open(recipe.log, folder.path, recipe.values(), done)
        checkpoints.rehearse()
        checkpoints.save(done)  # only a branch lacks it, and then needs its first run no more

        stop = opened(Stop(ranks, in_step=weights.is_sharded or recipe.rollout.tensor_parallel != 1))
        needs_logprobs, updates = bool(recipe.loss.importance_cap), recipe.optim.updates_per_step
        rows = partial(rollout_rows, tokenizer=codec.tokenizer, updates=updates, with_logprobs=needs_logprobs)
        log = opened(
            RunLog(ranks, meter, folder, console, trackers, recipe.log, rows, inputs.reward_has_changed)
        )
        sampler = Sampler(
            recipe.rollout, recipe.seed, ranks, stop, meter, engine, opened(Grading(codec, inputs.grader)),
            history, codec.stop_ids, streams.replacements(recipe.rollout.resample),
            samples_demo_prompts=learner.method.demo_rollouts != "none", needs_logprobs=needs_logprobs,
        )  # fmt: skip
        write = partial(save_model, tokenizer=codec.tokenizer, stop_ids=codec.stop_ids)
        save, evaluation = partial(weights.save, save_model=write), None
        if suite:
            evaluator = Evaluator(suite, ranks, stop, codec, engine, RowGrading(suite, codec, inputs.grader))
            about = {"weights": origin["model"], **how_computed(recipe)}
            evaluation = TrainingEvaluation(
                evaluator,
                log,
                recipe.eval.every,
                recipe.steps,
                about,
                save if recipe.eval.keep_best else None,
            )
        Trainer(streams, sampler, learner, evaluation, checkpoints, log, stop).run(done, recipe.steps)

        progress.enter("final model")
        with ranks.failing_together(), folder.writing_final() as path:
            save(path)
        console.say(f"The trained model is in {folder.final}")


def _load(inputs: Inputs, ranks: Ranks, has_begun: bool) -> tuple[Learner, dict[str, Any]]:
    """The learner, and what a checkpoint knows the run's beginning by."""
    recipe = inputs.recipe
    origin: dict[str, Any] = {
        **inputs.streams.origin,
        **inputs.reward,
        "config": config_record(inputs.config),
    }
    is_shared = len(set(ranks.gather(origin["data"]))) == 1
    with ranks.failing_together():
        if not is_shared:
            raise InputError(
                "the ranks have different data: their files differ, or their verdicts on the demos"
            )
    # LoRA and FSDP2 are for models that one rank cannot hold in fp32.
    load = load_as_stored if recipe.model.lora_rank or recipe.optim.shard else load_model
    with ranks.failing_together():
        model = load(recipe.model.path, inputs.config)
        origin["model"] = weights_checksum(dict(model.named_parameters()))
    with ranks.failing_together(), explaining_lack_of_memory(_OUT_OF_MEMORY):
        learner = make_learner(recipe, ranks, model, inputs.streams.demos.prompts, has_begun)
        if recipe.model.preflight:
            first_layer = set(decoder_layers(learner.weights.whole_model)[0].parameters())
            with learner.weights.gathered(first_layer.__contains__) as whole_model:
                check_fast_parts(whole_model, recipe.model)
    return learner, origin


def _method_anew(learner: Learner, inputs: Inputs) -> list[Stateful]:
    """A method may note the weights as it is made, and a branch's are not the starting model's."""
    learner.method = type(learner.method)(inputs.recipe, learner.policy, inputs.streams.demos.prompts)
    return [MethodState(learner.method), inputs.streams]
