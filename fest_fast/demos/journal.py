"""The file of demos, and the journal beside it from which a killed command goes on."""

import json
import os
import threading
from collections import defaultdict
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import InputError, explaining
from ..run.atomic import append, write_text
from ..run.lock import locked

_DIGESTS = ("problems", "weights", "screening")
Entry = dict[str, Any]  # its kind is the teacher's "response", a "demo", or the student's "screening"


class Journal:
    def __init__(self, out: Path, about: dict[str, Any], stack: ExitStack) -> None:
        """`about` is all that must stay the same for the demos to be of one kind."""
        self.out, self.folder = out, out.parent / f"{out.name}.attempts"
        self._file, self._lock, self._about = self.folder / "journal.jsonl", threading.Lock(), about
        self.entries: dict[str, list[Entry]] = defaultdict(list)  # by kind
        self.summary = [f"{about['teacher']} teaches, into {out}; reward: {about['reward.function']}"]
        foreign = InputError(f"{out} holds what this command did not write: pass another --out")
        if out.exists() and not (out.is_file() and (self._file.exists() or not out.stat().st_size)):
            raise foreign
        stack.enter_context(locked(self.folder, "command"))
        whole = self._file.read_bytes().rpartition(b"\n") if self._file.exists() else (b"",) * 3
        with explaining(f"{self._file} is damaged", remedy="mend it, or pass another --out"):
            before, *entries = map(json.loads, whole[0].splitlines() or [b"{}"])
            for entry in entries:
                self.entries[entry["kind"]].append(entry)
        for key in about if entries else ():
            if before.get(key) != about[key]:
                was = f"other {key}" if key in _DIGESTS else f"{key} = {json.dumps(before.get(key))}"
                if key != "server":  # a cluster gives a restarted server another address
                    raise InputError(f"{out} was begun with {was}: pass another --out")
                self.summary.append(f"warning: {out} was begun with {was}, whose model had the same name")
        due = b"".join(_line(entry["row"]) for entry in self.entries["demo"])
        if not due.startswith(written := out.read_bytes() if out.exists() else b""):
            raise foreign
        if entries:
            os.truncate(self._file, len(whole[0]) + 1)  # a kill may have left half a line
        else:
            write_text(self._file, _line(about).decode())
        append(out, due[len(written) :])

    def withdraw(self, demos: list[Entry]) -> None:
        """Their responses stay. The file is emptied first, so that a kill leaves a start of what is due."""
        if demos:
            self.entries["demo"] = [entry for entry in self.entries["demo"] if entry not in demos]
            os.truncate(self.out, 0)
            lines = map(_line, chain([self._about], *self.entries.values()))
            write_text(self._file, b"".join(lines).decode())
            append(self.out, b"".join(_line(entry["row"]) for entry in self.entries["demo"]))
            self.summary.append(f"took out {len(demos):,} demos that are now wrong or too long")

    def add(self, kind: str, problem: str, **cells: Any) -> Entry:
        """From any thread. It is on the disk when this returns."""
        entry = {"kind": kind, "problem": problem, **cells}
        with self._lock:
            append(self._file, _line(entry))
            self.entries[kind].append(entry)
            if kind == "demo":
                append(self.out, _line(entry["row"]))
        return entry


def _line(cells: dict[str, Any]) -> bytes:
    return json.dumps(cells).encode() + b"\n"
