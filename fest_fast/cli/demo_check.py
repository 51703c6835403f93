"""Runs the reward on a file's demos, for `fest-fast data`."""

import random
from collections.abc import Callable
from statistics import fmean

from ..data.demos import as_written, can_grade, dialogue_of
from ..data.examples import Example
from ..data.rows import quoted
from ..data.tokens import Codec
from ..errors import RunError
from ..records import Rollout, Verdict, mean_parts
from ..verifier.advice import failures, right_at_warning
from ..verifier.grader import Grader

_GRADED_AT_MOST = 5000


def gold_and_ending(example: Example) -> str:
    return f"gold {quoted(example.answer)}, demo ending {example.demo[-60:]!r}"


def check_demos(worked: list[Example], grader: Callable[[], Grader], codec: Codec | None) -> list[str]:
    if not worked:
        return []
    some = worked if len(worked) <= _GRADED_AT_MOST else random.Random(0).sample(worked, _GRADED_AT_MOST)
    try:
        if grader().reads_environment:
            return [
                "the demos were not graded: the reward asks for the environment, which only a rollout has"
            ]
        if not can_grade(grader(), codec):
            return ["the demos were not graded: the reward asks for response_ids, so pass --model"]
        verdicts = _grade(some, grader(), codec)
    except RunError as error:  # the rest of the report is of use on a machine that cannot train
        return [f"the demos were not graded: {error}"]
    failed = [example for example, verdict in zip(some, verdicts, strict=True) if not verdict.correct]
    drawn = f", drawn at random from {len(worked):,}," if some is not worked else ""
    lines = [f"{len(some) - len(failed):,} of {len(some):,} demos{drawn} pass the verifier"]
    rewards, parts = [verdict.reward for verdict in verdicts], mean_parts(verdicts)
    if parts or set(rewards) - {0, 1}:
        lines.append(
            "means: " + ", ".join(f"{k} {x:.3g}" for k, x in {"reward": fmean(rewards), **parts}.items())
        )
    undecided, reason = failures(verdicts)
    if undecided:
        lines.append(f"{undecided:,} of the others got no verdict, most often with: {reason}")
    lines += [f"fails: {gold_and_ending(example)}" for example in failed[:3]]
    if failed:
        lines.append(f"warning: the reward fails {len(failed):,} of the demos that state no wrong answer")
    if len(failed) == len(some) and (warning := right_at_warning(min(rewards), max(rewards), 0)):
        lines.append(warning)
    return lines


def _grade(worked: list[Example], grader: Grader, codec: Codec | None) -> list[Verdict]:
    """With a model, each demo is graded just as it would be had the model written it."""
    if codec is None:
        return grader.grade([as_written(example, (), grader, codec) for example in worked])
    rollouts = [
        Rollout(ids, codec.demo_ids(x.problem, x.demo), cut_off=False, dialogue=dialogue_of(x, grader, codec))
        for x, ids in zip(worked, codec.each_prompt_ids([x.problem for x in worked]), strict=True)
    ]
    return grader.grade_rollouts(codec, worked, rollouts)
