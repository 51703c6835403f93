"""Builds the teacher, the student and the grader that the command names, and has them take turns."""

import os
import re
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.demos import can_grade
from ..distributed.ranks import Ranks
from ..errors import InputError, RunError
from ..evaluation.request import Request
from ..methods.refusals import OF_TURNS
from ..model.loading import quiet_transformers
from ..recipe.schema import NO_REWARD, Recipe
from ..verifier.grader import Grader, resolve_grading
from .collection import Collection
from .journal import Journal
from .local import Local
from .problems import read_problems
from .server import Server

_LIMITS = ("data.max_prompt_tokens", "rollout.max_tokens")
_OF_ONE_MODEL = ("model.rope", "model.max", "data.template", "data.date")  # the student, if there is one
_OF_AN_ENGINE = ("model.dtype", "rollout.engine", "rollout.batch", "rollout.spec", "rollout.vllm")


def make_demos(options: Namespace, flags: dict[str, Any]) -> None:
    # No model's name has these, and a mistyped URL may hold a key, which a model's error would quote.
    is_served = bool(re.search("[:@?]", options.teacher)) and not os.path.exists(options.teacher)
    _check(options, flags, is_served)
    named = options.unsolved_by or flags.pop("model.path", "")
    limits = {key: flags.pop(key) for key in _LIMITS if key in flags}
    with Ranks.joined() as ranks, ExitStack() as stack, quiet_transformers():
        request = Request.of(named or Recipe().model.path, [], flags)  # a run brings its own settings
        stored = request.snapshot.run.settings() if request.snapshot else {}
        if options.unsolved_by and (stored.get("rollout.tools") or stored.get("rollout.environment")):
            raise InputError(f"--unsolved-by samples one turn, and {named} was trained with many")
        limits = {key: stored[key] for key in _LIMITS if key in stored} | limits
        recipe = resolve_grading(request.recipe).changed(limits)
        if flags.get("eval.max_tokens", "auto") == "auto":
            recipe = recipe.changed({"eval.max_tokens": recipe.rollout.max_tokens})
        options.tries = 1 if flags.get("eval.temperature") == 0 else options.tries
        student, values = Local(replace(request, recipe=recipe), ranks) if named else None, recipe.values()
        shared = ("data.system_prompt", "reward.function", "rollout.stop", "eval.max_tokens")
        own = {key: x for key, x in flags.items() if not (named and key.startswith(_OF_ONE_MODEL))}
        own |= {key: values[key] for key in shared} | {"eval.samples": 1}
        teacher: Server | Local = (
            Server(options, own) if is_served else Local(Request.of(options.teacher, [], own), ranks)
        )
        local = [model for model in (student, teacher) if isinstance(model, Local)]
        grader, codec = stack.enter_context(Grader(recipe.reward)), local[0].codec if local else None
        if recipe.reward.function == NO_REWARD:
            raise InputError(f'demos are kept by their reward, so reward.function cannot be "{NO_REWARD}"')
        if not can_grade(grader, codec):
            raise InputError("this reward asks for response_ids: name the student in --model.path")
        problems = read_problems(options.files, recipe, grader, codec)
        about = teacher.about | {"problems": problems.digest} | {key: values[key] for key in shared[:2]}
        about["unsolved_by"] = options.unsolved_by and local[0].about["teacher"]
        about["screening"] = options.unsolved_by and [local[0].about["weights"], recipe.eval.samples]
        journal = Journal(Path(os.path.expanduser(options.out)), about, stack)
        work = stack.enter_context(closing(Collection(problems, journal, grader, codec, recipe, options)))
        work.resume()
        while work.needed and len(work.responses) < work.limit and (work.waiting or work.unscreened()):
            (teacher.teach if work.waiting else local[0].screen)(work)
            work.require_a_working_reward()
        if work.needed:
            cause = f"stopped at the limit of {work.limit:,} attempts: a higher --max-attempts goes on"
            if len(work.responses) < work.limit:
                more = "a higher --tries" + " and --temperature" * (flags.get("eval.temperature") == 0)
                cause = f"no problem is left to ask: {more} goes on with the failed ones"
            raise RunError(f"{work.needed:,} demos are missing; {cause}")


def _check(options: Namespace, flags: dict[str, Any], is_served: bool) -> None:
    given = {name.replace("_", "-"): x for name, x in vars(options).items() if x is not None}
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("demos runs in one process: serve a teacher that needs several GPUs")
    if low := [name for name, x in given.items() if isinstance(x, int) and x < 1]:
        raise InputError(f"--{low[0]} must be 1 or more")
    idle: tuple[str, ...] = ("model.path",) if options.unsolved_by else ("eval.samples",)
    idle += ("rollout.tools", "rollout.environment", *OF_TURNS)  # a demo is one turn
    idle += _OF_AN_ENGINE * (is_served and not options.unsolved_by)
    idle += _OF_ONE_MODEL * (is_served and not options.unsolved_by and "model.path" not in flags)
    idle += ("teacher-name", "key-env", "concurrency") * (not is_served)
    if unused := [name for name in (*flags, *given) if name.startswith(idle)]:
        raise InputError(f"--{unused[0]} does nothing with this teacher and student: see docs/data.md")
