"""The C++ verifier, built from csrc/."""

from collections.abc import Sequence

def judge(jobs: Sequence[tuple[str, str]], strict: bool = False, threads: int = 1) -> list[bool | str]:
    """For each (response, answer): whether it is correct, or else why that is not sure. Releases the GIL."""

def last_box(response: str) -> str:
    """The last complete box, with its command and braces; empty if there is none."""
