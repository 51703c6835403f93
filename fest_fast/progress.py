"""Where this process is in its work, and whether it moves. The watchdog and the console read it."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Progress:
    step: int = 0
    phase: str = "start-up"
    beats: int = 0
    listeners: list[Callable[[], None]] = field(default_factory=list)  # to each change of phase

    def beat(self) -> None:
        """For the innermost loop of anything that may take minutes."""
        self.beats += 1

    def enter(self, phase: str) -> None:
        self.phase = phase
        self.beat()
        for listener in self.listeners:
            listener()


progress = Progress()
