"""Environments that were written for TRL or for Gymnasium, each behind a few lines.

In this folder: python adapters.py trl|gymnasium Qwen/Qwen2.5-1.5B-Instruct
"""

import re
import sys
from typing import Any

from fest_fast import train


class Tank:
    """As TRL's `environment_factory` takes it: `reset`, `get_reward`, and methods that are tools."""

    def reset(self, **row: Any) -> None:
        self.wanted, self.level = int(row["answer"]), 0

    def pour(self, litres: int) -> str:
        """Pours water into the tank.

        Args:
            litres: How much.
        """
        self.level += litres
        return f"The tank holds {self.level} litres."

    def get_reward(self) -> float:
        return float(self.level == self.wanted)


class FromTrl(Tank):
    def __init__(self, row: dict[str, Any]) -> None:
        self.reset(**row)  # any text that this would add to the prompt belongs in the data

    def step(self, response: str) -> None:
        """A turn with no call ends the rollout, as in TRL."""


class FromGymnasium:
    def __init__(self, row: dict[str, Any]) -> None:
        import gymnasium

        self.game, self.total = gymnasium.make("FrozenLake-v1", is_slippery=False), 0.0
        self.game.reset(seed=row["seed"])

    def step(self, response: str) -> str | None:
        if not (moves := re.findall("[0-3]", response)):
            return "Answer with 0, 1, 2 or 3."
        square, reward, terminated, truncated, _ = self.game.step(int(moves[-1]))
        self.total += float(reward)
        return None if terminated or truncated else f"You are on square {square}."

    def get_reward(self) -> float:
        return self.total

    def close(self) -> None:
        self.game.close()


def reward(response: str, answer: str, environment: Any) -> float:
    return environment.get_reward()


def trl(flags: dict[str, Any]) -> Any:
    rows = [
        {"problem": f"Fill the tank to {litres} litres.", "answer": str(litres)} for litres in range(1, 129)
    ]
    return train("grpo", flags, problems=rows, environment=FromTrl, tools=[Tank.pour], reward=reward)


def gymnasium(flags: dict[str, Any]) -> Any:
    rules = "Walk from square 0 to 15 of a 4 by 4 lake, with holes at 5, 7, 11 and 12."
    rules += " 0 is left, 1 down, 2 right and 3 up."
    rows = [{"problem": f"Game {seed}. {rules}", "answer": "15", "seed": seed} for seed in range(128)]
    return train("grpo", flags, problems=rows, environment=FromGymnasium, reward=reward)


if __name__ == "__main__":
    kind, model = sys.argv[1:]
    {"trl": trl, "gymnasium": gymnasium}[kind](
        {"model.path": model, "out": f"runs/{kind}", "rollout.max_tokens": 1024}
    )
