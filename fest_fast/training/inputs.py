"""All that a run reads before it loads a model or writes a file."""

import math
import sys
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..data.selection import AllEvaluated, Selection, select
from ..data.streams import Streams
from ..distributed.ranks import Ranks
from ..evaluation.task import Task
from ..methods.registry import find_method
from ..model.loading import load_config
from ..model.lora import require_targets
from ..own_code import portable
from ..plan.devices import Device, present, spare_host_memory
from ..plan.memory import Memory
from ..plan.shape import Shape
from ..recipe.schema import Recipe
from ..run import migrations
from ..run.base import base_of, keep_base, open_codec
from ..run.branch import Branch
from ..run.fingerprint import other_data
from ..run.folder import RunFolder
from ..run.prompts import keep_prompts, kept_out_so_far, own_prompts
from ..run.resume import newest_manifest, require_same_run
from ..run.trackers import require_trackers
from ..tools import load_tools
from ..verifier.grader import grader_name


@dataclass(frozen=True)
class Inputs:
    task: Task
    device: Device
    base: str  # the folder or hub name that the tokenizer came from
    streams: Streams
    held_out: set[str]  # the ids of the problems that were kept out of them
    prompts_are_kept: bool  # in the run's folder already
    reward: dict[str, str]  # what a checkpoint knows the grader by
    reward_has_changed: bool  # since the newest checkpoint
    branch: Branch | None  # until the run has a checkpoint of its own

    @property
    def recipe(self) -> Recipe:
        return self.task.recipe

    @cached_property
    def memory(self) -> Memory:
        return Memory(Shape.of(self.task.config, self.recipe.model.teacher), self.recipe, self.device)

    def write_to_folder(self, asked: Recipe, done: int) -> list[str]:
        """So that the run needs nothing from elsewhere but the starting weights. Returns any warnings."""
        folder, task = RunFolder(self.recipe.out), self.task
        lines = folder.begin(self.recipe, asked, done)
        keep_base(folder, self.base, task.config, self.recipe)
        if not self.prompts_are_kept:
            lines += keep_prompts(folder, self.streams.selection, _selected_by(task), self.held_out)
        return lines


def read_inputs(asked: Recipe, ranks: Ranks, stack: ExitStack) -> Inputs:
    # The least of any rank, since they must all settle on the same settings.
    device = present(ranks.device, ranks.count)._replace(host_memory=min(ranks.gather(spare_host_memory())))
    folder = RunFolder(asked.out)
    folder.require_usable(sys.maxsize if asked.epochs else asked.steps)  # and again, once they are counted
    require_trackers(asked.log)
    config, manifest = load_config(asked.model), newest_manifest(folder)
    parent = Branch.parent_of(asked) if asked.start_from and not folder.saved_steps() else None
    earlier = parent.run if parent else folder

    asked = asked.filled({"reward.special_tokens": earlier.special_tokens()})
    dated = asked.changed({"data.date": asked.data.date or earlier.template_date()})
    base = base_of(earlier, asked.model.path)
    template_of = earlier if earlier.has_lost(asked.data.template) else None
    codec = open_codec(base, config, dated, template_of, load_tools(asked.rollout.tools))
    task = Task.of(dated if codec.writes_date else asked, config, codec, device, stack)
    require_same_run(task.recipe)
    if asked.model.lora_targets and not earlier.has_begun():  # one that has goes on with its adapters
        require_targets(config, asked.model.lora_targets)

    own = own_prompts(earlier, _selected_by(task), task.held_out(), for_a_branch=bool(parent))
    selection, held_out = _select(task, own, folder, manifest)
    streams = Streams(selection, task.recipe)
    if asked.epochs:
        stream = streams.problems if selection.problems else streams.demos
        steps = math.ceil(round(asked.epochs * len(stream.prompts) / stream.per_step, 9))
        task = replace(task, recipe=task.recipe.changed({"steps": max(steps, 1)}))
    branch = Branch.of(parent, task.recipe) if parent else None
    if migrations.had_other_problems(folder.rollout_files(), manifest, streams):
        raise other_data(folder.checkpoint(manifest["step"]))
    is_kept = (
        not parent and own is not None and (selection.problems, selection.files) == (own.problems, own.files)
    )
    code = "".join([task.grader.code, *(task.responder.code if task.responder else ())])
    reward = {"grader": grader_name(asked.reward.function), "reward_code": code}
    before = reward | manifest | {"grader": migrations.grader_of(manifest, asked.reward.function)}
    has_changed = bool(manifest) and any(before[key] != reward[key] for key in reward)
    return Inputs(task, device, base, streams, held_out, is_kept, reward, has_changed, branch)


def _selected_by(task: Task) -> dict[str, Any]:
    """All that decides the prompts, but for the files' content and the run's own tokenizer."""
    recipe, method = task.recipe, find_method(task.recipe.method)
    return {
        "data": asdict(replace(recipe.data, problems="", demos="", template=Path(recipe.data.template).name)),
        "template": task.codec.tokenizer.chat_template,
        "demos": [recipe.seed, recipe.rollout.max_tokens, recipe.rollout.stop],
        "reward": [portable(recipe.reward.function), recipe.reward.right_at, task.grader.reads_rows],
        "method": [method.uses_problems, method.uses_demos],
        **task.codec.turn_settings(),
    }


def _select(
    task: Task, own: Selection | None, folder: RunFolder, manifest: dict[str, Any]
) -> tuple[Selection, set[str]]:
    """With the ids of the problems that are kept out."""
    recipe, method = task.recipe, find_method(task.recipe.method)
    read = partial(select, recipe, task.codec, task.grader, method.uses_demos, method.uses_problems, own=own)
    try:
        benchmarks = task.suite.benchmarks() if task.suite else ()
        return read(benchmarks, kept_out=kept_out_so_far(folder)), task.held_out()
    except AllEvaluated:
        whole = migrations.with_its_evaluations(manifest, folder.settings, recipe.eval.files, read)
        if not whole:
            raise
    return whole, set()
