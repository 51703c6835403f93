"""The run's own copy of its tokenised prompts and demos, so that no later reader or grader changes them."""

import json
from collections.abc import Collection
from itertools import chain, islice
from typing import Any

from ..data.prompt_table import NotJson, PromptTable, read_about, read_prompts, write_prompts
from ..data.selection import Selection
from ..errors import explaining
from .atomic import writing
from .folder import RunFolder


def keep_prompts(
    run: RunFolder, selection: Selection, settings: dict[str, Any], held_out: Collection[str]
) -> list[str]:
    """`settings` chose them, and `held_out` are the ids of the problems kept out. Returns any note."""
    about = {"settings": settings, "held_out": sorted(held_out), "problems": len(selection.problems)}
    try:
        with writing(run.prompts) as unfinished:
            write_prompts(unfinished, chain(selection.problems, selection.demos), about | selection.about())
    except NotJson:
        return ["the reward reads rows that JSON cannot hold, so a resume reads the data's files again"]
    return []


def own_prompts(
    run: RunFolder, settings: dict[str, Any], held_out: set[str], for_a_branch: bool
) -> Selection | None:
    """If it chose them by these settings, without these problems. A resumed run may have kept more out."""
    if not (run.has_begun() and run.prompts.exists()):
        return None
    with explaining(f"{run.prompts} is damaged", remedy="delete it to have it made again from the data"):
        about = read_about(run.prompts)
        kept_out = set(about["held_out"])
        is_held_out = held_out == kept_out if for_a_branch else held_out <= kept_out
        if not is_held_out or about["settings"] != json.loads(json.dumps(settings)):
            return None
        prompts = read_prompts(run.prompts)
        problems = PromptTable(islice(prompts, about["problems"]))
        known = {key: about[key] for key in ("summary", "fingerprint", "files")}
        return Selection(problems, list(prompts), **known, sizes=about.get("sizes", {}))
