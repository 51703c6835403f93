"""The run's own copy of its tokenised prompts and demos, so that no later reader or grader changes them."""

import json
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from itertools import chain, islice
from typing import Any

from ..data.prompt_table import NotJson, PromptTable, read_about, read_prompts, write_prompts
from ..data.selection import STORED, Selection
from ..errors import InputError, explaining
from .atomic import writing
from .folder import RunFolder
from .migrations import about_prompts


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
    with _reading(run):
        if not (about := _about(run)) or about["settings"] != json.loads(json.dumps(settings)):
            return None
        if not (held_out == set(about["held_out"]) if for_a_branch else held_out <= set(about["held_out"])):
            return None
        prompts = read_prompts(run.prompts)
        problems = PromptTable(islice(prompts, about["problems"]))
        return Selection(problems, list(prompts), **{name: about[name] for name in STORED})


def kept_out_so_far(run: RunFolder) -> set[str]:
    """What it has been evaluated on stays held out, whatever `eval.files` becomes."""
    with _reading(run):
        return set(_about(run).get("kept_out", ()))


def hash_of_sources(run: RunFolder) -> str:
    """Of its rows and its tokenizer. Empty if it has no whole copy of its prompts."""
    with suppress(InputError), _reading(run):
        return _about(run)["fingerprint"]["sources"]
    return ""


def _about(run: RunFolder) -> dict[str, Any]:
    return about_prompts(read_about(run.prompts)) if run.prompts.exists() and run.has_begun() else {}


def _reading(run: RunFolder) -> AbstractContextManager[None]:
    return explaining(f"{run.prompts} is damaged", remedy="delete it to have it made again from the data")
