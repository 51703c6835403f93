"""Writes to the terminal: text from a model or a file must not act on it, and its reader may be gone."""

import os
import re
from typing import TextIO

# C0 and C1 controls but tab and newline, the marks that reorder text, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def silence(stream: TextIO) -> None:
    """After its pipe has broken, so that later writes, and Python's own at exit, do not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def time_unit(seconds: float) -> tuple[int, str]:
    """The largest that this time fills, with its length in seconds."""
    return (3600, "hours") if seconds >= 3600 else (60, "minutes") if seconds >= 60 else (1, "seconds")
