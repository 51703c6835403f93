"""What a step is made of, from one sequence up. It imports nothing of ours, and nothing heavy."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import Tensor, device


@dataclass(frozen=True)
class Verdict:
    correct: bool
    # "native", "sympy", "math-verify", "letter", "function" (the user's), "timeout", "error",
    # or "environment" if that failed
    decided_by: str
    reward: float
    reason: str = ""  # why, for a timeout or an error
    parts: dict[str, float] = field(default_factory=dict, hash=False)  # that the function named

    @property
    def failed(self) -> bool:
        """Whether the reward gave no verdict."""
        return self.decided_by in ("timeout", "error")


class Trace:
    """One sequence, flat: its ids, which of them are scored, and what was learnt about those.

    Every log-prob, length and count is of the tokens inside `loss_mask`. The others are only attended to.
    """

    def __init__(self, prompt: list[int], response: list[int], response_mask: bytes = b"") -> None:
        """`response_mask` has a 0 for each token that the policy did not write, and a 1 for the others."""
        self.ids, self.loss_mask, self.token_count = array("i", prompt), bytes(len(prompt)), 0
        # The same ids, to be read: rebuilding these lists for the grader and the log would cost each step.
        self._prompt, self._response = prompt, list[int]()
        self.extend(response, response_mask)
        self.old_logprobs: Tensor | None = None  # None: the weights have not moved since it was sampled
        self.ref_logprobs: Tensor | None = None
        self.teacher_logprobs: Tensor | None = None

    def __len__(self) -> int:
        """The tokens that pass through the model: the last one is only ever a target."""
        return len(self.ids) - 1

    @property
    def prompt(self) -> list[int]:
        return self._prompt

    @property
    def response(self) -> list[int]:
        return self._response

    @property
    def response_mask(self) -> bytes:
        return self.loss_mask[len(self._prompt) :]

    def extend(self, ids: list[int], mask: bytes = b"") -> None:
        assert len(mask) in (0, len(ids))
        self.ids.fromlist(ids)
        self._response = self._response + ids
        self.loss_mask += mask or b"\1" * len(ids)
        self.token_count = self.loss_mask.count(1)

    def truncated(self, response_tokens: int) -> Trace:
        return Trace(self.prompt, self.response[:response_tokens], self.response_mask[:response_tokens])

    def last_turn(self) -> list[int]:
        return self._response[self.response_mask.rfind(0) + 1 :]


@dataclass
class Dialogue:
    """What passed between the policy and its tools or environment."""

    messages: list[dict[str, str]] = field(default_factory=list)  # all that follow the prompt
    tool_calls: int = 0
    tool_failures: int = 0
    seconds: float = 0.0  # in the tools and the environment
    failure: str = ""  # of the environment, which ended the rollout
    environment: bytes = b""  # pickled as it ended, if the reward asks for it

    @property
    def turns(self) -> int:
        return sum(message["role"] == "assistant" for message in self.messages)


PROBE_TOKENS = 256  # of each response in a probe: stale weights show in the first few
UNGRADED = Verdict(False, "nobody yet", math.nan)


class Rollout(Trace):
    """Its text and verdict are filled in when grading ends."""

    def __init__(
        self,
        prompt: list[int],
        response: list[int],
        response_mask: bytes = b"",
        *,
        cut_off: bool,
        engine_logprobs: Tensor | None = None,  # on the host, where they were asked for
        text: str = "",
        verdict: Verdict = UNGRADED,
        dialogue: Dialogue | None = None,  # in a run with tools or an environment
    ) -> None:
        super().__init__(prompt, response, response_mask)
        self.cut_off, self.engine_logprobs, self.text, self.verdict = cut_off, engine_logprobs, text, verdict
        self.dialogue = dialogue

    @property
    def reward(self) -> float:
        return self.verdict.reward

    @property
    def right(self) -> bool:
        return self.verdict.correct


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    answer: str
    demo: Trace | None = None  # one object for the whole run, so its reference score is kept
    choices: tuple[str, ...] = ()  # the options that it lists, if the answer is one or its letter
    row: bytes = b""  # the file's whole row, pickled, for a reward that asks for it or an environment
    full_answer: str = ""  # with the unit or the order that `answer` lacks
    question: str = ""  # by which the grader knows an echo
    source: str = ""  # its entry of data.problems, where there are several


class Gold(Protocol):
    """What a grader needs of a `Prompt`, or of a file's example."""

    @property
    def answer(self) -> str: ...
    @property
    def full_answer(self) -> str: ...
    @property
    def question(self) -> str: ...
    @property
    def choices(self) -> tuple[str, ...]: ...
    @property
    def row(self) -> bytes: ...


class Response(NamedTuple):
    """All that a grader can be told of one. Of a dialogue, the text and the ids are its last turn's."""

    text: str
    gold: Gold
    prompt: str = ""
    ids: Sequence[int] = ()
    cut_off: bool = False
    dialogue: Dialogue | None = None


@dataclass(frozen=True)
class Group:
    prompt: Prompt
    rollouts: list[Rollout]
    is_probe: bool = False  # this rank sampled it, and checks its engine by it
    tied_weight: float = 1.0  # if it has no advantage: `loss.keep_tied` makes it 0 or 1 / q

    @property
    def tied(self) -> bool:
        return len({rollout.reward for rollout in self.rollouts}) == 1

    @property
    def all_wrong(self) -> bool:
        return not any(rollout.right for rollout in self.rollouts)

    def tokens(self) -> int:
        return sum(map(len, self.rollouts)) + len(self.prompt.demo or ())


@dataclass(frozen=True)
class Part:
    """One stream's share of an update. The counts are over all ranks."""

    stream: str  # "problems" or "demos"
    groups: list[Group]  # those that this rank works on
    group_count: int
    rollout_count: int  # B
    token_count: int  # inside the rollouts' loss masks
    demo_token_count: int
    cut_off_token_count: int = 0  # those of `token_count` in responses that met the limit

    @classmethod
    def of(cls, stream: str, groups: list[Group]) -> Part:
        lengths = [rollout.token_count for rollout in rollouts_of(groups)]
        demo_tokens = sum(group.prompt.demo.token_count for group in groups if group.prompt.demo)
        cut_off = sum(rollout.token_count for rollout in rollouts_of(groups) if rollout.cut_off)
        return cls(stream, groups, len(groups), len(lengths), sum(lengths), demo_tokens, cut_off)

    @property
    def rollouts(self) -> list[Rollout]:
        return rollouts_of(self.groups)

    def where(self, wanted: Callable[[Group], bool]) -> Part:
        """Fewer groups, with the same counts."""
        return replace(self, groups=list(filter(wanted, self.groups)))

    def demos(self, weight: float | Callable[[Group], float]) -> dict[Trace, float]:
        """Each demo once, with the summed weight of its groups. One with no weight is left out."""
        totals: dict[Trace, float] = defaultdict(float)
        for group in self.groups:
            if group.prompt.demo:
                totals[group.prompt.demo] += weight(group) if callable(weight) else weight
        return {demo: total for demo, total in totals.items() if total}


class Update(NamedTuple):
    problems: Part
    demos: Part


@dataclass(frozen=True)
class Step:
    """A step whose updates are made, with the groups of all ranks."""

    number: int
    problems: list[Group]
    demos: list[Group]
    # (demo prompts, term, frozen=()): one update by the second AdamW, where term(part, tally) adds the
    # gradient and `frozen` names parameters to leave alone.
    extra_update: Callable[..., None]


@dataclass(frozen=True)
class State:
    """What a checkpoint holds of one part. It is the same on every rank."""

    tensors: dict[str, Tensor] = field(default_factory=dict)  # large ones, of which each rank writes a share
    files: dict[str, dict[str, Tensor]] = field(default_factory=dict)  # small ones, by their file's name
    values: dict[str, Any] = field(default_factory=dict)  # JSON


class Saved(NamedTuple):
    """A checkpoint, for a part to take its state from."""

    read_into: Callable[[dict[str, Tensor]], None]
    file: Callable[[str], dict[str, Tensor]]  # empty if an earlier release did not write it
    values: dict[str, Any]
    device: device


class Stateful(Protocol):
    def state_dict(self) -> State: ...

    def load_state_dict(self, saved: Saved) -> None: ...


Sampled = dict[str, list[Group]]  # by stream


def stored_dialogue(row: dict[str, Any]) -> Dialogue | None:
    """Of a line of an evaluation's responses, with any failure of its environment."""
    failure = str(row.get("failure") or "unknown") if row.get("decided_by") == "environment" else ""
    said = row.get("dialogue")
    return Dialogue(said, failure=failure) if said and isinstance(said, list) else None


def rollouts_of(groups: list[Group]) -> list[Rollout]:
    return [rollout for group in groups for rollout in group.rollouts]


def environment_failures(rollouts: list[Rollout]) -> int:
    return sum(bool(rollout.dialogue and rollout.dialogue.failure) for rollout in rollouts)


def mean_parts(verdicts: Iterable[Verdict]) -> dict[str, float]:
    """Each named part of the reward, over the verdicts that have it."""
    values = defaultdict(list)
    for verdict in verdicts:
        for name, value in verdict.parts.items():
            values[name].append(value)
    return {name: math.fsum(each) / len(each) for name, each in values.items()}


def reward_metrics(groups: list[Group]) -> dict[str, float]:
    verdicts = [rollout.verdict for rollout in rollouts_of(groups)]
    parts = {f"reward/{name}": mean for name, mean in mean_parts(verdicts).items()}
    for source in sorted({group.prompt.source for group in groups} - {""}):
        own = rollouts_of([group for group in groups if group.prompt.source == source])
        parts[f"source/{source}/reward"] = math.fsum(rollout.reward for rollout in own) / len(own)
    return {"reward": math.fsum(verdict.reward for verdict in verdicts) / len(verdicts), **parts}


def equal_parts(groups: list[Group], count: int) -> list[list[Group]]:
    size = len(groups) // count
    return [groups[index * size : (index + 1) * size] for index in range(count)]
