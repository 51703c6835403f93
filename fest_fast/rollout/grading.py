"""Decodes and grades rollouts in a thread, while the GPU samples the rest or scores what needs no reward."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ..data.tokens import Codec
from ..records import Group, rollouts_of
from ..verifier.grader import Grader


class Grading:
    def __init__(self, codec: Codec, grader: Grader) -> None:
        self._codec, self._grader = codec, grader
        self._thread = ThreadPoolExecutor(1, "grading")
        self._waiting: deque[Group] = deque()
        self._turns: list[Future[None]] = []

    def close(self) -> None:
        self.drop()
        self._thread.shutdown()

    def add(self, group: Group) -> None:
        self._waiting.append(group)
        self._turns.append(self._thread.submit(self._grade_all_waiting))

    def wait(self) -> None:
        """Until every rollout has its text and verdict."""
        for turn in self._turns:
            turn.result()
        self._turns.clear()

    def drop(self) -> None:
        """Gives up on what is not graded yet."""
        self._waiting.clear()
        while wait(self._turns, timeout=0.05).not_done:
            self._grader.interrupt()
        self._turns.clear()

    def _grade_all_waiting(self) -> None:
        """Together, so that slow verdicts are waited for side by side."""
        groups = [self._waiting.popleft() for _ in range(len(self._waiting))]
        golds = [group.prompt for group in groups for _ in group.rollouts]
        self._grader.grade_rollouts(self._codec, golds, rollouts_of(groups))
