"""What the sampling loop asks of an engine: it adds requests, steps and aborts."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ..recipe.schema import RolloutSettings

NOT_FINITE = (
    "the model's weights or logits are not finite: they are broken, or have diverged. "
    "start_from can branch an earlier checkpoint with a lower optim.lr"
)
Drafts = Sequence[tuple[list[int], np.ndarray]]  # prompts and earlier responses to them, for speculation


@dataclass
class Request:
    """For one sequence. The engine fills in `ids` as it steps, and `logprobs` unless that is None."""

    name: str
    prompt: list[int]
    max_tokens: int
    seed: int  # of its own random stream, for an engine that takes one number
    seeds: tuple[int, ...]  # and for one that takes several
    logprobs: list[float] | None  # after the temperature
    conversation: str = ""  # shared by a rollout's requests, if it may have many turns
    earlier: int = 0  # how many of the prompt's tokens were in that conversation's last request
    ids: list[int] = field(default_factory=list)


class Output(NamedTuple):
    """What a step adds to one request. The names are vLLM's, so that its outputs pass on uncopied."""

    request_id: str
    new_token_ids: list[int]
    finish_reason: object  # None while it runs, and as text "length" at its limit


class Engine(Protocol):
    width: int  # ranks that share it, and must all make the same calls
    logprobs_are_free: bool  # if not, one request that wants them slows the whole batch
    asleep_bytes: int  # memory that it takes only while it samples
    summary: list[str]  # lines for the start-up summary
    counts: dict[str, int]  # of the last time that it was awake, such as preemptions

    def awake(self, settings: RolloutSettings, top_p: float, drafts: Drafts) -> AbstractContextManager[None]:
        """Inside, it has the policy's present weights and takes the calls below."""

    def add(self, requests: Sequence[Request]) -> None:
        """They have one prompt, which then runs once. Each runs to its limit unless it is aborted."""

    def step(self) -> list[Output]:
        """Only while a request is left. It may give each several tokens, or none."""

    def abort(self, name: str) -> None:
        """No more output comes for it. It may have finished already."""
