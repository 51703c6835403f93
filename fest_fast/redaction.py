"""What is left out of files that get shared: a report, an export, an evaluation's results."""

import os
import re

_PLACE = re.compile(r" \([^()]*, line \d+, in [^()]*\)$")


def without_home(text: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return re.sub(rf"(?<![\w./-]){re.escape(home)}(?![\w.-])", "~", text) if home else text


def without_message(reason: str) -> str:
    """A failed verdict's kind of error and its place. An exception's own text may quote a key."""
    place = "".join(_PLACE.findall(reason))
    return without_home(reason.removesuffix(place).partition(": ")[0] + place)
