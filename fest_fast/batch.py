"""What a step is made of, from one sequence up to one update."""

from dataclasses import dataclass

from torch import Tensor

from .verifier import Verdict


@dataclass(eq=False)
class Trace:
    """A prompt and the response that is scored. The policy fills in the log-probs when they are needed."""

    prompt: list[int]
    response: list[int]
    old_logprobs: Tensor | None = None  # None: the weights have not moved since it was sampled
    ref_logprobs: Tensor | None = None

    def __len__(self) -> int:
        """The tokens that pass through the model: the last one is only ever a target."""
        return len(self.prompt) + len(self.response) - 1


@dataclass(eq=False, kw_only=True)
class Rollout(Trace):
    engine_logprobs: Tensor
    text: str
    cut_off: bool
    verdict: Verdict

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


@dataclass(frozen=True)
class Group:
    prompt: Prompt
    rollouts: list[Rollout]

    @property
    def all_wrong(self) -> bool:
        return not any(rollout.right for rollout in self.rollouts)

    def tokens(self) -> int:
        return sum(map(len, self.rollouts)) + len(self.prompt.demo or ())


@dataclass(frozen=True)
class Part:
    """One stream's share of an update."""

    stream: str  # "problems" or "demos"
    groups: list[Group]  # those that this rank works on
    rollout_count: int  # B, over all ranks
    token_count: int  # response tokens, over all ranks


@dataclass(frozen=True)
class Update:
    problems: Part
    demos: Part


def rollouts_of(groups: list[Group]) -> list[Rollout]:
    return [rollout for group in groups for rollout in group.rollouts]


def equal_parts(groups: list[Group], count: int) -> list[list[Group]]:
    size = len(groups) // count
    return [groups[index * size : (index + 1) * size] for index in range(count)]
