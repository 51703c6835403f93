"""An environment: the policy guesses a number, and hears "higher" or "lower".

In this folder: python guessing.py Qwen/Qwen2.5-1.5B-Instruct
"""

import re
import sys
from typing import Any

from fest_fast import train

QUESTION = "I am thinking of a number from 1 to {most}. End each turn with a guess."
PROBLEMS = [
    {"problem": QUESTION.format(most=most), "answer": str(1 + most * 7919 % 101 % most)}
    for most in range(8, 136)
]


class Guessing:
    def __init__(self, row: dict[str, Any]) -> None:
        self.secret, self.is_found = int(row["answer"]), False

    def step(self, response: str) -> str | None:
        if not (numbers := re.findall(r"\d{1,9}", response)):
            return "Guess a number."
        guess = int(numbers[-1])
        self.is_found = guess == self.secret
        return None if self.is_found else "Higher." if guess < self.secret else "Lower."


def reward(
    response: str, answer: str, environment: Guessing, messages: list[dict[str, str]]
) -> dict[str, float]:
    return {"reward": environment.is_found, "guesses": sum(each["role"] == "assistant" for each in messages)}


def main(flags: dict[str, Any]) -> Any:
    return train("grpo", flags, problems=PROBLEMS, environment=Guessing, reward=reward)


if __name__ == "__main__":
    main({"model.path": sys.argv[1], "out": "runs/guessing", "rollout.max_tokens": 1024})
