"""Builds a trainer from a recipe, runs it, and saves its model."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial

from ..distributed.ranks import Ranks
from ..distributed.signals import Stop
from ..errors import InputError
from ..evaluation.during_training import TrainingEvaluation
from ..model.loading import load_as_stored, load_model, plain_model, quiet_transformers
from ..model.parts import decoder_layers
from ..model.preflight import check_fast_parts, check_grad_vocab
from ..model.reference import load_teacher
from ..model.weights import Weights
from ..plan.devices import explaining_lack_of_memory
from ..plan.hours import step_seconds
from ..progress import progress
from ..recipe.schema import Recipe
from ..rollout.engine import Engine
from ..rollout.grading import Grading
from ..rollout.history import History
from ..rollout.loop import SamplingLoop
from ..rollout.opening import open_engine
from ..rollout.sampler import Sampler
from ..run.callbacks import Callback
from ..run.checkpoint_files import weights_checksum
from ..run.checkpoints import Checkpoints
from ..run.console import Console
from ..run.fingerprint import config_record
from ..run.folder import RunFolder
from ..run.log import RunLog
from ..run.resume import require_same_run
from ..run.watchdog import watching
from .inputs import Inputs, read_inputs
from .learner import Learner
from .state import TrainerState
from .summary import disk_line, set_up_lines
from .trainer import Trainer

_OUT_OF_MEMORY = "`fest-fast plan` on this recipe shows what to change"


def train(asked: Recipe, ranks: Ranks, callbacks: Sequence[Callback] = ()) -> None:
    folder = RunFolder(asked.out)
    with ExitStack() as stack, quiet_transformers(), explaining_lack_of_memory(_OUT_OF_MEMORY):
        opened = stack.enter_context
        console = opened(Console(speaks=ranks.first))
        with ranks.failing_together(), explaining_lack_of_memory(_OUT_OF_MEMORY):
            inputs = read_inputs(asked, ranks, stack)
            recipe, task, state = inputs.recipe, inputs.task, _load(inputs, ranks, console)
            if ranks.first:
                opened(folder.locked(recipe.steps))
                require_same_run(recipe)  # another may have begun here while this one loaded
            opened(watching(folder.stacks, ranks, recipe.log.hang_minutes))
            done, lines = state.take_up(console.say)
            console.say(f"{recipe.method} on {recipe.model.path}, into {recipe.out}")
            console.summarise(*set_up_lines(inputs), *lines, ranks.on_first(partial(disk_line, inputs, done)))

        # vLLM's ranks start together, so a failure here must end this rank at once and not wait for them.
        learner, codec = state.learner, task.codec
        engine = opened(_engine(inputs, ranks, learner.weights))
        console.summarise(*engine.summary)
        with ranks.failing_together():
            # After the engine, so that the last one is whole before the engine closes.
            checkpoints = opened(closing(Checkpoints(recipe, ranks, state.to_save, state.fingerprint)))
            if recipe.model.grad_vocab < 1:
                first = inputs.streams.at(1)
                console.summarise(check_grad_vocab(learner.policy, first["demos"] or first["problems"]))
                ranks.meet()
            if recipe.model.preflight:
                fits = f"a micro-batch of {learner.try_worst_case():,} tokens fits"
                console.summarise(f"the fast parts match plain torch, and {fits}")
            console.summarise(*ranks.on_first(partial(inputs.write_to_folder, asked, done)))
            folder.remember_objects(recipe)
            plan = partial(step_seconds, inputs.memory)
            log = opened(RunLog(recipe, ranks, learner.meter, console, codec, done, plan))
            checkpoints.rehearse()
            checkpoints.save(done)  # only a branch lacks it, and then needs its first run no more

        stop = opened(Stop(ranks, in_step=recipe.optim.shard or recipe.rollout.tensor_parallel != 1))
        loop = SamplingLoop(engine, codec.stop_ids, ranks, task.responder)
        grading = opened(closing(Grading(codec, task.grader)))
        sampler = Sampler(
            recipe, stop, learner.meter, loop, grading, state.history, inputs.streams.replacements,
            samples_demo_prompts=learner.method.demo_rollouts != "none",
        )  # fmt: skip
        save = partial(learner.weights.save, tokenizer=codec.tokenizer, stop_ids=codec.stop_ids)
        evaluation = TrainingEvaluation(task, loop, stop, log, state.fingerprint["model"], save)
        Trainer(inputs, sampler, learner, evaluation, checkpoints, log, stop).run(done, callbacks)

        progress.enter("final model")
        with ranks.failing_together(), folder.writing_model(folder.final, ranks.first) as path:
            save(path)
        console.say(f"The trained model is in {folder.final}")


def _load(inputs: Inputs, ranks: Ranks, console: Console) -> TrainerState:
    recipe, config, selection = inputs.recipe, inputs.task.config, inputs.streams.selection
    if len(set(ranks.gather(selection.fingerprint["data"]))) > 1:
        raise InputError("the ranks have different data: their files differ, or their verdicts on the demos")
    # LoRA and FSDP2 are for models that one rank cannot hold in fp32.
    load = load_as_stored if recipe.model.lora_rank or recipe.optim.shard else load_model
    model = load(recipe.model.path, config)
    of_the_model = {
        "model": weights_checksum(dict(model.named_parameters())),
        "config": config_record(config),
    }
    if teacher := recipe.model.teacher and load_teacher(recipe.model.teacher, inputs.task.codec.tokenizer):
        of_the_model["teacher"] = weights_checksum(dict(teacher.named_parameters()))
    ranks.meet()  # sharding needs them all
    learner = Learner(recipe, ranks, model, selection.demos, console.say, teacher)
    if recipe.model.preflight:
        first_layer = set(decoder_layers(learner.weights.whole_model)[0].parameters())
        with learner.weights.gathered(first_layer.__contains__) as whole_model:
            check_fast_parts(whole_model, recipe.model)
    return TrainerState(inputs, learner, History(), selection.fingerprint | inputs.reward | of_the_model)


def _engine(inputs: Inputs, ranks: Ranks, weights: Weights) -> AbstractContextManager[Engine]:
    recipe, config, suite = inputs.recipe, weights.whole_model.config, inputs.task.suite
    longest = max(recipe.data.max_prompt_tokens + recipe.rollout.max_tokens, suite.longest if suite else 0)
    planned = inputs.memory.cached_tokens() if inputs.device.arch else 0
    recipe = recipe.changed({"model.path": plain_model(recipe.model.path)})  # it reads only the config there
    return open_engine(recipe, ranks, config, longest, weights, planned)
