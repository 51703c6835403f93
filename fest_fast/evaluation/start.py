"""Runs `fest-fast eval`, on a model that no trainer holds."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from ..distributed.ranks import Ranks
from ..distributed.signals import Stop
from ..errors import RunError, Stopped
from ..model.loading import adapters_base, load_config, quiet_transformers
from ..plan.devices import explaining_lack_of_memory, present
from ..recipe.schema import Recipe
from ..rollout.loop import SamplingLoop
from ..rollout.opening import open_engine
from ..run.atomic import explaining_failure, remove
from ..run.base import open_codec
from ..run.console import Console
from ..run.export import write_merged, write_model
from ..run.lock import locked
from ..tools import load_tools
from .evaluator import Evaluator
from .folder import EvalFolder
from .request import Request
from .scores import grading_warnings, table
from .task import Task


def evaluate(request: Request, out: str | None, ranks: Ranks) -> dict[str, Any]:
    console, asked, snapshot = Console(speaks=ranks.first), request.recipe, request.snapshot
    with ExitStack() as stack, quiet_transformers(), explaining_lack_of_memory("lower --rollout.batch_size"):
        opened = stack.enter_context
        with ranks.failing_together():
            config = load_config(asked.model, to_train=False)
            tools = load_tools(asked.rollout.tools)
            codec = open_codec(asked.model.path, config, asked, request.template_of, tools)
            device = present(ranks.device, ranks.count)
            task = Task.of(asked, config, codec, device, stack, trains=False, named_parts=request.named_parts)
            recipe, suite = task.recipe, task.suite
            assert suite is not None
            about, evaluator = request.about(recipe) | suite.about, Evaluator(task, suite)
            folder = EvalFolder(
                Path(os.path.expanduser(out)) if out else request.default_folder(about), about
            )
            notes = []
            if ranks.first:
                folder.require_same()
                opened(locked(folder.path, "evaluation"))
                if not task.grader.reads_environment:
                    notes = folder.grade_again(evaluator.graded, beside=not out)
            results = ranks.on_first(folder.results)
            console.say(f"{snapshot.path if snapshot else recipe.model.path}, into {folder.path}")
            console.summarise(_how(recipe), *suite.summary, *notes)
            if not results and (write := _export(request, recipe)):
                model = folder.path / ".model"
                if ranks.first:
                    opened(_exported(write, recipe.model.dtype, model))
                recipe = recipe.changed({"model.path": str(model)})
        if not results:
            engine = opened(open_engine(recipe, ranks, config, suite.longest))
            console.summarise(*engine.summary)
            stop = opened(Stop(ranks, in_step=recipe.rollout.tensor_parallel != 1))
            with (
                ranks.failing_together(),
                _progress_bar(len(suite.problems), folder, ranks.first) as progress,
            ):
                loop = SamplingLoop(engine, codec.stop_ids, ranks, task.responder)
                results = evaluator.run(folder, loop, stop, progress)
        console.say("", *table(results), *grading_warnings(results, evaluator.failure))
        if all(scores["ungraded"] > 0.5 for scores in results["benchmarks"].values()):
            ranks.leave_together(
                RunError("grading failed for most responses: mend the reward, and run this again")
            )
    return results


def _export(request: Request, recipe: Recipe) -> Callable[..., None] | None:
    """An engine would round merged adapters to the nearest bf16, and so drop their small changes."""
    if not (snapshot := request.snapshot):
        return partial(write_merged, path) if adapters_base(path := recipe.model.path) else None
    is_rounded = recipe.model.dtype == "bfloat16" and snapshot.recipe().model.lora_rank
    return partial(write_model, snapshot, base=request.base) if snapshot.is_checkpoint or is_rounded else None


@contextmanager
def _exported(write: Callable[..., None], dtype: str, folder: Path) -> Iterator[None]:
    """The engines load a model's folder, so a checkpoint or an adapter becomes one while they need it."""
    try:
        with explaining_failure(folder):
            remove(folder)
            write(folder, getattr(torch, dtype))
        yield
    finally:
        remove(folder)


def _how(recipe: Recipe) -> str:
    settings, system = recipe.eval, recipe.data.system_prompt
    top_p = f" and top-p {settings.top_p}" * (settings.top_p < 1)
    return (
        f"{settings.samples} samples of up to {settings.max_tokens:,} tokens at temperature "
        f"{settings.temperature}{top_p}; engine: {recipe.rollout.engine}; reward: {recipe.reward.function}"
    ) + (f"; system prompt: {system!r}" if system else "")


@contextmanager
def _progress_bar(total: int, folder: EvalFolder, speaks: bool) -> Iterator[Callable[[int], None]]:
    bar = None

    def progress(done: int) -> None:
        nonlocal bar
        if bar is None:
            if done and speaks:
                print(f"  resuming after {done:,} problems", flush=True)
            seconds = 0.1 if sys.stderr.isatty() else 60  # a log file keeps every redrawing
            bar = tqdm(total=total, initial=done, unit=" problems", mininterval=seconds, disable=not speaks)
        bar.update(done - bar.n)

    try:
        yield progress
    except Stopped as stopped:
        stopped.progress = f"the responses so far are in {folder.path}"
        raise
    finally:
        if bar is not None:
            bar.close()
