"""The command, with a method whose last rank hangs in step 2 in the way that HANG names."""

import ctypes
import os
import signal
import sys
import time

from fest_fast.cli import main
from fest_fast.methods import Method


def slow_but_moving(policy, part):
    for _ in range(25):
        time.sleep(0.2)
        policy.logprobs(part.rollouts)


WAYS = {
    "asleep": lambda *_: time.sleep(600),
    "holding the GIL": lambda *_: ctypes.PyDLL(None).system(b"while kill -0 $PPID 2>&-; do sleep 0.1; done"),
    "stopped": lambda *_: (time.sleep(0.5), os.kill(os.getpid(), signal.SIGSTOP)),
    "slow": slow_but_moving,
}


class Hanging(Method):
    def after_step(self, step, tally):
        self.state["done"] = step.number

    def on_problems(self, part, tally):
        super().on_problems(part, tally)
        is_last = int(os.environ.get("RANK", 0)) + 1 == int(os.environ.get("WORLD_SIZE", 1))
        if self.state.get("done") == 1 and is_last:
            WAYS[os.environ["HANG"]](self.policy, part)


if __name__ == "__main__":
    sys.exit(main())
