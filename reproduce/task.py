"""Chains of arithmetic modulo a prime: one step is easy to learn, and a whole chain at once is not."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from random import Random

MODULUS, DEPTH = 47, 6
# As (factor, addend). Each is a permutation, so every answer is as likely as any other.
OPERATIONS = {
    "+3": (1, 3), "*2": (2, 0), "+7": (1, 7), "*3": (3, 0),
    "+11": (1, 11), "*5": (5, 0), "+20": (1, 20), "*7": (7, 0),
}  # fmt: skip
THINK = "<think>"
SPLITS = ("pretraining", "training", "tuning", "reported")


def boxed(number: int) -> str:
    """One token, which also ends the thinking: an answer within it would not count."""
    return rf"</think>\boxed{{{number}}}"


WORDS = ["=", THINK, *OPERATIONS, *map(str, range(MODULUS)), *map(boxed, range(MODULUS))]


@dataclass(frozen=True)
class Chain:
    start: int
    operations: tuple[str, ...]

    @property
    def problem(self) -> str:
        return f"{self.start} {' '.join(self.operations)} ="

    @property
    def values(self) -> list[int]:
        """After each step."""
        values = [self.start]
        for factor, addend in map(OPERATIONS.__getitem__, self.operations):
            values.append((values[-1] * factor + addend) % MODULUS)
        return values[1:]

    @property
    def answer(self) -> int:
        return self.values[-1]

    @property
    def steps(self) -> str:
        return f"{' '.join(map(str, self.values))} {boxed(self.answer)}"

    @property
    def demo(self) -> str:
        return f"{THINK} {self.steps}"

    @property
    def split(self) -> str:
        """By a hash, so no two splits can share a problem."""
        return SPLITS[zlib.crc32(self.problem.encode()) % len(SPLITS)]


def chains(split: str, count: int) -> list[Chain]:
    """The same ones at every call, and none twice."""
    return list(islice(_endless(split), count))


def is_step_by_step(response: str) -> bool:
    """Whether it writes a value for every step, right or wrong, before it answers."""
    words = response.split()
    return len(words) == DEPTH + 2 and words[0] == THINK and all(map(str.isdigit, words[1:-1]))


def _endless(split: str) -> Iterator[Chain]:
    # In pretraining each operation is half as common as the one before. The base is then unsure of the
    # rarest, so no method can reach 100% just by starting to work step by step.
    rarity = 2 if split == "pretraining" else 1
    weights = [rarity**-place for place in range(len(OPERATIONS))]
    random, seen = Random(split), set()
    while True:
        chain = Chain(random.randrange(MODULUS), tuple(random.choices(list(OPERATIONS), weights, k=DEPTH)))
        if chain.split == split and chain not in seen:
            seen.add(chain)
            yield chain
