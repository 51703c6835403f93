"""Runs `fest-fast eval`, on a model that no trainer holds."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from ..distributed.ranks import Ranks
from ..distributed.signals import Stop
from ..errors import RunError, Stopped
from ..model.loading import load_config, load_model, quiet_transformers
from ..plan.devices import explaining_lack_of_memory
from ..recipe.schema import Recipe
from ..rollout.engine import Engine
from ..rollout.transformers_engine import TransformersEngine
from ..rollout.vllm_engine import VllmEngine
from ..run.atomic import explaining_failure, remove
from ..run.base import open_codec
from ..run.export import write_model
from ..run.lock import locked
from ..run.snapshot import Snapshot
from ..terminal import printable
from ..verifier.grader import Grader
from .evaluator import Evaluator, RowGrading
from .folder import EvalFolder
from .request import Request
from .scores import grading_warnings, table
from .suite import Suite, read_problems


def evaluate(request: Request, out: str | None, ranks: Ranks) -> dict[str, Any]:
    def say(*lines: str) -> None:
        if ranks.first:
            print(*map(printable, lines), sep="\n", flush=True)

    with ExitStack() as stack, quiet_transformers(), explaining_lack_of_memory("lower --rollout.batch_size"):
        with ranks.failing_together():
            recipe = request.recipe
            config = load_config(recipe.model, to_train=False)
            codec = open_codec(recipe.model.path, config, recipe, request.template_of)
            grader = stack.enter_context(Grader(recipe.reward))
            problems, summary = read_problems(recipe, codec, request.named_parts, grader.reads_rows)
            recipe = request.resolved(config, ranks.device, max(len(problem.prompt) for problem in problems))
            suite = Suite.of(problems, summary, recipe, config)
            about = request.about(recipe) | suite.about
            path = Path(os.path.expanduser(out)) if out else request.default_folder(about)
            folder = EvalFolder(path, about, writes=ranks.first)
            folder.require_same()
            grading = RowGrading(suite, codec, grader)
            if ranks.first:
                stack.enter_context(locked(path, "evaluation"))
                if note := folder.grade_again(grading, beside=not out):
                    suite.summary.append(note)
            results = folder.results()
        name = request.snapshot.path if request.snapshot else recipe.model.path
        say(f"{name}, into {path}", *(f"  {line}" for line in [_how(recipe), *suite.summary]))
        if not (results := ranks.gather(results)[0]):
            if (snapshot := request.snapshot) and _needs_export(snapshot, recipe.model.dtype):
                exported = _exported(snapshot, request.base, recipe.model.dtype, path / ".model", ranks)
                recipe = recipe.changed({"model.path": stack.enter_context(exported)})
            engine = stack.enter_context(
                closing(_engine(recipe, config, codec.stop_ids, ranks, suite.longest))
            )
            if engine.summary:
                say(*(f"  {line}" for line in engine.summary))
            evaluator = Evaluator(
                suite,
                ranks,
                stack.enter_context(Stop(ranks, in_step=recipe.rollout.tensor_parallel != 1)),
                codec,
                engine,
                grading,
            )
            results = _with_progress(evaluator, folder)
        say("", *table(results), *grading_warnings(results, grading.failure))
        with ranks.failing_together():
            if all(scores["ungraded"] > 0.5 for scores in results["benchmarks"].values()):
                raise RunError("grading failed for most responses: mend the reward, and run this again")
    return results


def _needs_export(snapshot: Snapshot, dtype: str) -> bool:
    """An engine would round merged adapters to the nearest bf16, and so drop their small changes."""
    return snapshot.is_checkpoint or (dtype == "bfloat16" and bool(snapshot.recipe().model.lora_rank))


@contextmanager
def _exported(snapshot: Snapshot, base: str | None, dtype: str, folder: Path, ranks: Ranks) -> Iterator[str]:
    """The engines load a model's folder, so a checkpoint becomes one for as long as they need it."""
    try:
        with ranks.failing_together(), explaining_failure(folder):
            if ranks.first:
                remove(folder)
                write_model(snapshot, folder, getattr(torch, dtype), base)
        yield str(folder)
    finally:
        if ranks.first:
            remove(folder)


def _how(recipe: Recipe) -> str:
    settings, system = recipe.eval, recipe.data.system_prompt
    top_p = f" and top-p {settings.top_p}" * (settings.top_p < 1)
    return (
        f"{settings.samples} samples of up to {settings.max_tokens:,} tokens at temperature "
        f"{settings.temperature}{top_p}; engine: {recipe.rollout.engine}; reward: {recipe.reward.function}"
    ) + (f"; system prompt: {system!r}" if system else "")


def _engine(recipe: Recipe, config: Any, stop_ids: list[int], ranks: Ranks, longest: int) -> Engine:
    if recipe.rollout.engine == "vllm":
        return VllmEngine(recipe.model, recipe.rollout, config, stop_ids, ranks, longest, weights=None)
    with ranks.failing_together():
        model = load_model(recipe.model.path, config, getattr(torch, recipe.model.dtype))
    return TransformersEngine(model.to(ranks.device), stop_ids)


def _with_progress(evaluator: Evaluator, folder: EvalFolder) -> dict[str, Any]:
    total, bar = len(evaluator.suite.problems), None

    def progress(done: int) -> None:
        nonlocal bar
        if bar is None:
            if done and folder.writes:
                print(f"  resuming after {done:,} problems", flush=True)
            seconds = 0.1 if sys.stderr.isatty() else 60  # a log file keeps every redrawing
            bar = tqdm(
                total=total, initial=done, unit=" problems", mininterval=seconds, disable=not folder.writes
            )
        bar.update(done - bar.n)

    try:
        return evaluator.run(folder, progress)
    except Stopped as stopped:
        stopped.progress = f"the responses so far are in {folder.path}"
        raise
    finally:
        if bar is not None:
            bar.close()
