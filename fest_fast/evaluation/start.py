"""Runs `fest-fast eval`, on a model that no trainer holds."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..distributed.ranks import Ranks
from ..distributed.signals import Stop
from ..errors import InputError, RunError, Stopped
from ..model.loading import quiet_transformers
from ..plan.devices import explaining_lack_of_memory, present
from ..recipe.schema import Recipe
from ..rollout.loop import SamplingLoop
from ..run.console import Console
from ..run.folder import RunFolder, is_replaced_by_a_run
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
            config, codec = request.open_codec(load_tools(asked.rollout.tools))
            device = present(ranks.device, ranks.count)
            task = Task.of(asked, config, codec, device, stack, trains=False, named_parts=request.named_parts)
            recipe, suite = task.recipe, task.suite
            assert suite is not None
            evaluator = Evaluator(task, suite)
            about = ranks.on_first(lambda: request.about(recipe) | suite.about)  # each may have its own tools
            path = Path(os.path.expanduser(out)) if out else request.default_folder(about)
            if is_replaced_by_a_run(path):
                raise InputError(f"a run deletes {path} when it saves a newer model: pass another --out")
            host = path.resolve().parent.name == "evals" and RunFolder.holding(path.resolve().parents[1])
            if snapshot and host and host.path != snapshot.run.path.resolve():
                raise InputError(f"{path} would count as a score of {host.path}: pass another --out")
            folder, notes = EvalFolder(path, about), []
            if ranks.first:
                folder.require_same()
                opened(locked(folder.path, "evaluation"))
                notes = evaluator.grade_stored(folder, beside=not out)
            results = ranks.on_first(folder.results)
            console.say(f"{snapshot.path if snapshot else recipe.model.path}, into {folder.path}")
            console.summarise(_how(recipe), *suite.summary, *notes)
        if not results:
            engine = opened(request.open_engine(recipe, ranks, config, suite.longest, path))
            console.summarise(*engine.summary)
            stop = opened(Stop(ranks, in_step=recipe.rollout.tensor_parallel != 1))
            try:
                with ranks.failing_together():
                    loop = SamplingLoop(engine, codec.stop_ids, ranks, task.responder)
                    results = evaluator.run(folder, loop, stop, shows_progress=ranks.first)
            except Stopped as stopped:
                stopped.progress = f"the responses so far are in {path}"
                raise
        console.say("", *table(results), *grading_warnings(results, evaluator.failure))
        if all(scores["ungraded"] > 0.5 for scores in results["benchmarks"].values()):
            message = "grading failed for most responses: mend the reward, and run this again"
            ranks.leave_together(RunError(message))
    return results


def _how(recipe: Recipe) -> str:
    settings, system = recipe.eval, recipe.data.system_prompt
    top_p = f" and top-p {settings.top_p}" * (settings.top_p < 1)
    return (
        f"{settings.samples} samples of up to {settings.max_tokens:,} tokens at temperature "
        f"{settings.temperature}{top_p}; engine: {recipe.rollout.engine}; reward: {recipe.reward.function}"
    ) + (f"; system prompt: {system!r}" if system else "")
