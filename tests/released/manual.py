"""Reads manual.md."""

import re
from pathlib import Path

_, *_PARTS = re.split(r"(?m)^## (\S+)$", Path(__file__).with_name("manual.md").read_text())
PAGES = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))
SETTINGS = re.findall(r"(?m)^\| `(.*?)` \| `(.*?)` \| (.*)\|$", PAGES["settings"])


def snippets(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", PAGES[page])


def commands(page):
    return "".join(snippets(page, "sh")).splitlines()
