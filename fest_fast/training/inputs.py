"""All that a run reads before it takes a device or writes a file, cheapest check first."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..data.examples import Example
from ..data.sources import locate
from ..data.streams import AllEvaluated, Streams, open_streams
from ..data.tokens import Codec
from ..distributed.ranks import Ranks
from ..evaluation.graders import todays_grader
from ..evaluation.suite import Suite, read_problems
from ..methods.registry import find_method
from ..model.loading import load_config
from ..plan.auto import resolve
from ..plan.devices import present
from ..recipe.schema import Recipe
from ..run.base import base_of, open_codec
from ..run.branch import Branch
from ..run.checkpoints import newest_manifest
from ..run.folder import RunFolder
from ..run.migrations import grader_of, had_other_problems
from ..run.origin import movable_keys, other_data
from ..run.trackers import require_trackers
from ..verifier.grader import Grader


@dataclass(frozen=True)
class Inputs:
    recipe: Recipe  # resolved
    config: Any
    base: str  # the folder or hub name that the tokenizer came from
    codec: Codec
    grader: Grader
    reward: dict[str, str]  # what a checkpoint knows the grader by
    reward_has_changed: bool  # since the newest checkpoint
    streams: Streams
    suite: Suite | None
    branch: Branch | None  # until the run has a checkpoint of its own


def read_inputs(
    recipe: Recipe, folder: RunFolder, ranks: Ranks, opened: Callable[[Grader], Grader]
) -> Inputs:
    folder.require_usable(recipe.steps)
    require_trackers(recipe.log)
    config, method = load_config(recipe.model), find_method(recipe.method)
    recipe = resolve(recipe, config, present(ranks.device, ranks.count))
    branch = Branch.of(recipe) if recipe.start_from and not folder.saved_steps() else None
    earlier = branch.parent.run if branch else folder
    dated = replace(recipe.data, date=recipe.data.date or earlier.template_date())
    codec = open_codec(base := base_of(earlier, recipe.model.path), config, replace(recipe, data=dated))
    recipe = recipe.filled({"reward.special_tokens": earlier.special_tokens()})
    recipe = replace(recipe, data=dated) if codec.writes_date else recipe
    require_same_run(recipe, folder)
    grader = opened(Grader(recipe.reward))
    suite = None
    if recipe.eval.files:
        suite = Suite.of(*read_problems(recipe, codec, with_rows=grader.reads_rows), recipe, config)
    read = partial(open_streams, recipe, codec, grader, method.uses_demos, method.uses_problems)
    streams = _without_evaluated(read, suite, recipe, folder)
    manifest = newest_manifest(folder)
    if had_other_problems(folder.rollout_files(), manifest, streams, bool(recipe.rollout.resample)):
        raise other_data(folder.checkpoints / str(manifest["step"]))
    reward = {"grader": todays_grader(recipe.reward.function), "reward_code": grader.code}
    before = reward | manifest | {"grader": grader_of(manifest, recipe.reward.function)}
    has_changed = bool(manifest) and any(before[key] != reward[key] for key in reward)
    return Inputs(recipe, config, base, codec, grader, reward, has_changed, streams, suite, branch)


def require_same_run(recipe: Recipe, folder: RunFolder) -> None:
    folder.require_same_run(recipe, movable_keys(newest_manifest(folder)))


def _without_evaluated(
    read: Callable[..., Streams], suite: Suite | None, recipe: Recipe, folder: RunFolder
) -> Streams:
    """A run that has always been evaluated on all that it trains on has nothing left to keep apart."""
    benchmarks = defaultdict[str, list[Example]](list)
    for problem in suite.problems if suite else ():
        benchmarks[problem.benchmark].append(problem.example)
    try:
        return read(list(benchmarks.values()))
    except AllEvaluated:
        manifest = newest_manifest(folder)
        if not manifest or [*map(locate, folder.settings().get("eval.files", ()))] != [*recipe.eval.files]:
            raise
        streams = read()
        if "sources" in manifest and manifest["data"] != streams.origin["data"]:
            raise
    streams.summary.append("warning: this run is evaluated on problems that it has always trained on")
    return streams
