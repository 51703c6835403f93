"""A few of a run's responses. The files are large, so only their two ends are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from ..recipe.schema import NO_REWARD
from ..run.folder import RunFolder
from .files import Record, records
from .runs import Run

_GROUPS_AT_EACH_END = 2
_CHARACTERS_AT_EACH_END = 800


class Message(Record):
    role: str
    content: str
    name: str | None = None


class Rollout(Record):
    in_training: ClassVar[bool] = True
    stream: str
    group: int | str
    answer: str
    prompt: str | None = None
    response: str | None = None
    reward: float | None = None
    parts: dict[str, float] = Field(default_factory=dict)
    correct: bool | None = None
    cut_off: bool = False
    messages: list[Message] = Field(default_factory=list)  # all that follows the prompt, in a conversation

    def is_right(self, right_at: float) -> bool:
        return (self.reward or 0) >= right_at if self.correct is None else self.correct


class Ungraded(Rollout):
    reward: float | None = Field(None, alias="no such key")


class Response(Rollout):
    """An evaluation's line, which holds the same things under other names."""

    in_training = False
    stream: str = Field(alias="benchmark")
    group: int | str = Field(alias="problem_id")
    prompt: str | None = Field(alias="problem")
    messages: list[Message] = Field(default_factory=list, alias="dialogue")  # its "messages" are the prompt's


@dataclass(frozen=True)
class Group:
    first: Rollout  # the line that has the prompt
    size: int
    right: int
    right_at: float
    shown: list[Rollout]  # the best response, and the worst if it scored less


def sample_groups(run: Run) -> dict[str, list[Group]]:
    """By heading: the first and last steps whose rollouts were kept, and the newest evaluation."""
    steps = sorted(files := RunFolder(run.folder).rollout_files())
    right_at = float(run.settings.get("reward.right_at", 1))
    kind = Ungraded if run.settings.get("reward.function") == f'"{NO_REWARD}"' else Rollout
    found = {
        f"Step {step}": _groups_at_the_ends(files[step], kind, right_at)
        for step in dict.fromkeys(steps[:1] + steps[-1:])
    }
    for evaluation in run.evaluations[-1:]:
        if (path := evaluation.folder / "responses.jsonl").exists():
            heading = "Evaluation" if evaluation.step is None else f"Evaluation at step {evaluation.step}"
            found[heading] = _groups_at_the_ends(path, Response, evaluation.right_at)
    return {heading: groups for heading, groups in found.items() if groups}


def abridged(text: str) -> tuple[str, int, str]:
    """Its start, how many characters are left out, and its end, where the answer is."""
    kept = _CHARACTERS_AT_EACH_END
    return (text, 0, "") if len(text) <= 3 * kept else (text[:kept], len(text) - 2 * kept, text[-kept:])


def _groups_at_the_ends(path: Path, kind: type[Rollout], right_at: float) -> list[Group]:
    """A step's file starts with the problems and ends with the demo prompts."""
    head = _leading_groups(records(path, kind))
    tail = [lines[::-1] for lines in _leading_groups(records(path, kind, backwards=True))][::-1]
    return [_group(lines, right_at) for lines in head + [lines for lines in tail if lines not in head]]


def _leading_groups(lines: Iterator[Rollout]) -> list[list[Rollout]]:
    groups = groupby(lines, lambda line: (line.stream, line.group))
    return [list(group) for _, group in islice(groups, _GROUPS_AT_EACH_END)]


def _group(lines: Sequence[Rollout], right_at: float) -> Group:
    sampled = [line for line in lines if line.response is not None]
    by_reward = {line.reward or 0: line for line in reversed(sampled)}
    shown = [by_reward[reward] for reward in sorted(by_reward, reverse=True)]
    right = sum(line.is_right(right_at) for line in sampled)
    return Group(lines[0], len(sampled), right, right_at, shown[:1] + shown[1:][-1:])
