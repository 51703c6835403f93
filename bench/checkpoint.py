"""What a checkpoint adds to a run's steps, on the CPU: python -m bench.checkpoint [MODEL]"""

import json
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np

from fest_fast import train
from fest_fast.methods import Method, Part, Tally

_EVERY, _SAVES = 4, 5  # a save must end within the three steps after it


def added_seconds(model: str, out: str) -> dict[str, float]:
    """The median time from one save to the next, less that of as many steps with no save beside them."""
    starts: list[float] = []

    class Sleeping(Method):
        uses_problems, uses_demos = False, True

        def on_demos(self, part: Part, tally: Tally) -> None:
            starts.append(time.perf_counter())
            for _ in range(100):  # rounds that each need the interpreter, as launching work does
                time.sleep(0.02)

    settings = {"model.path": model, "data.problems": "builtin:sums", "data.shots": 8, "out": out}
    settings |= {"optim.updates_per_step": 1, "rollout.max_tokens": 256, "log.tensorboard": False}
    settings |= {"steps": _EVERY * (_SAVES + 1), "checkpoint.every": _EVERY}
    train("grpo", settings, method=Sleeping)
    seconds = np.diff(starts)
    rounds = seconds[_EVERY - 1 :].reshape(_SAVES, _EVERY)
    alone = np.median([*seconds[1 : _EVERY - 1], *rounds[:, -1]])
    added = rounds.sum(axis=1) - _EVERY * alone
    found = {"step": alone, "added by a save": np.median(added), "least": added.min(), "most": added.max()}
    return {name: round(float(value), 2) for name, value in found.items()}


if __name__ == "__main__":
    (model,) = sys.argv[1:] or ["HuggingFaceTB/SmolLM2-135M-Instruct"]
    with TemporaryDirectory() as folder:
        print(json.dumps(added_seconds(model, f"{folder}/run")))
