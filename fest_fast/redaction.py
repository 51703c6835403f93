"""What is left out of what gets shared: a report, an export, an evaluation's results, a message."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

SHORTEST_KEY = 8  # in free text, a shorter one such as "EMPTY" is just a word
_PLACE = re.compile(r" \([^()]*, line \d+, in [^()]*\)$")


def without_home(text: str) -> str:
    home = os.path.expanduser("~")
    for spelling in filter(None, (home.rstrip("/"), os.path.realpath(home).rstrip("/"))):  # it may be a link
        text = re.sub(rf"(?<![\w./-]){re.escape(spelling)}(?![\w.-])", "~", text)
    return text


def without_message(reason: str) -> str:
    """A failed verdict's kind of error and its place. An exception's own text may quote a key."""
    place = "".join(_PLACE.findall(reason))
    return without_home(reason.removesuffix(place).partition(": ")[0] + place)


def secrets_in(url: str) -> list[str]:
    """Each part of it that may be a key, as it is written and as a server may echo it."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return [url]
    login = [parts.username or "", parts.password or ""]
    found = [*login, *(pair.split("=", 1)[-1] for pair in parts.query.split("&"))]
    found += [name for name in parts.path.split("/") if len(name) >= 16]
    basic = b64encode(unquote(":".join(login)).encode()).decode() if any(login) else ""
    return [*found, *map(unquote, found), basic]


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return text


def without_keys(text: str) -> str:
    """Without the home folder, the secrets in its URLs, and those of the environment's variables."""
    named = (value for name, value in os.environ.items() if re.search("KEY|TOKEN|SECRET|PASSW", name.upper()))
    in_urls = (x for url in re.findall(r"\b\w+://[^\s\[\]'\"<>]+", text, re.ASCII) for x in secrets_in(url))
    return without_home(without_secrets(text, (x for x in (*named, *in_urls) if len(x) >= SHORTEST_KEY)))


def hub_name(path: str | None) -> str | None:
    """A folder's path is private, and its last part alone might name another model on the hub."""
    return path if path and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", path) and not Path(path).exists() else None
