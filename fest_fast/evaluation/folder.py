"""An evaluation's folder, as docs/evaluating.md lays it out. The first rank alone opens it."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import InputError, explaining
from ..redaction import without_home
from ..run.atomic import append, write_text, writing
from ..run.migrations import evaluation_settings, grader_of
from .scores import score
from .suite import Problem

FORMAT, _GRADED_AT_ONCE = 1, 4096
# The settings that its responses do not depend on. "suite" is a hash that covers the others.
_OF_THE_GRADING = ("reward", "reward_code", "grader", "right_at", "suite")
Rows = list[dict[str, Any]]


class EvalFolder:
    def __init__(self, path: Path, about: dict[str, Any]) -> None:
        """`about` is all that the responses depend on."""
        self.path, self._about = path, _shareable({"format": FORMAT, **about})
        self._settings, self._results = path / "settings.json", path / "results.json"
        self._responses = path / "responses.jsonl"

    def results(self) -> dict[str, Any] | None:
        return _read(self._results) if self._results.exists() else None

    def require_same(self) -> None:
        """In all but the grading, which `grade_again` can change."""
        if not self._settings.exists() and any(self.path.glob("[!.]*")):
            raise InputError(f"{self.path} holds files that are not an evaluation's: pass another --out")
        if key := self._first_difference(_OF_THE_GRADING):
            what = {
                "order": "other problems, or its files in another order",
                "weights": "other weights",
                "prompts": "other prompts",
                "tool_code": "other code in its tools or environment",
                "live_reward": "another reward, and without the environments that this one reads",
            }
            other = what.get(key, f"{key} = {json.dumps(_read(self._settings).get(key))}")
            raise InputError(f"{self.path} holds an evaluation with {other}: pass another --out")

    def can_serve(self, keeps_finished: bool) -> bool:
        """Whether it is this evaluation's to go on with, or holds finished scores of the same weights."""
        if not self._settings.exists():
            return not any(self.path.glob("[!.]*"))
        same_weights = _read(self._settings).get("weights") == self._about["weights"]
        return not self._first_difference() or (keeps_finished and same_weights and self._results.exists())

    def grade_again(self, graded: Callable[[Rows], Rows], beside: bool) -> list[str]:
        """Has `graded` give new verdicts to any stored responses, since a reward may change unseen.

        They are this folder's, or with `beside` those of a finished one next to it, which stays as it is.
        """
        nearby = (
            sorted(self.path.parent.glob("*/results.json")) if beside and not self._settings.exists() else []
        )
        sources = (EvalFolder(results.parent, self._about) for results in nearby)
        source = next((x for x in sources if x._has_the_same_responses()), self)
        if not source._responses.exists():
            return []
        before, was_finished = grader_of(_read(source._settings)), source._results.exists()
        rows = (row for row, _ in source._rows())
        with writing(self._responses) as partial, partial.open("w") as file:
            while some := list(islice(rows, _GRADED_AT_ONCE)):
                file.writelines(json.dumps(row) + "\n" for row in graded(some))
            # So a kill leaves no score that its settings do not describe.
            self._results.unlink(missing_ok=True)
            self._write_settings()
        if was_finished:
            self.finish()
        return [f"graded again, without sampling: the responses in {source.path}, which {before} had graded"]

    def begin(self, problems: Sequence[Problem], piece: int) -> int:
        """How many problems are done. Only whole pieces are kept, so the rest get an unbroken run's seeds."""
        if self._results.exists():
            return len(problems)
        self._write_settings()
        self._responses.touch()
        samples, done, kept = self._about["samples"], 0, 0
        for count, (_, end) in enumerate(self._rows(), 1):
            if count % (piece * samples) == 0 or count == len(problems) * samples:
                done, kept = count // samples, end
        os.truncate(self._responses, kept)
        return done

    def append(self, rows: Rows) -> None:
        append(self._responses, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def finish(self) -> dict[str, Any]:
        if not self._results.exists():
            results = self._about | score((row for row, _ in self._rows()), self._about["samples"])
            write_text(self._results, json.dumps(results, indent=1))
        return _read(self._results)

    def _rows(self) -> Iterator[tuple[dict[str, Any], int]]:
        """Each with where it ends, up to any line that a kill left unfinished."""
        with self._responses.open("rb") as file:
            while (line := file.readline()).endswith(b"\n"):
                try:
                    yield json.loads(line), file.tell()
                except ValueError:
                    return

    def _write_settings(self) -> None:
        write_text(self._settings, json.dumps(self._about, indent=1))

    def _has_the_same_responses(self) -> bool:
        try:
            return self._settings.exists() and not self._first_difference(_OF_THE_GRADING)
        except InputError:  # a damaged neighbour is no concern of this evaluation's
            return False

    def _first_difference(self, but_for: Sequence[str] = ()) -> str | None:
        if not self._settings.exists():
            return None
        wanted = self._about
        stored = _shareable(evaluation_settings(_read(self._settings), wanted))
        differing = (key for key in wanted | stored if stored.get(key) != wanted.get(key))
        return next((key for key in differing if key not in but_for), None)


def _shareable(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {
        key: without_home(str(settings[key])) for key in settings.keys() & {"model", "template"}
    }


def _read(path: Path) -> dict[str, Any]:
    with explaining(f"{path} is damaged", ValueError, TypeError, remedy="delete it to have it made again"):
        return dict(json.loads(path.read_text()))
