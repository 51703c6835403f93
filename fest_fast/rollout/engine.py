"""What the trainer asks of a sampler."""

from typing import NamedTuple, Protocol


class Sample(NamedTuple):
    ids: list[int]  # ends with one stop id, unless it was cut off at the limit
    logprobs: list[float]  # the engine's own, at the recipe's temperature


class Engine(Protocol):
    asleep_bytes: int  # memory that it takes only while it samples

    def sample(self, prompts: list[list[int]], seed: int) -> list[list[Sample]]:
        """A group for each prompt, from the policy's present weights. The recipe alone decides how."""
