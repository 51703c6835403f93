"""A run's model at one step, as a user names it: by the run, or by a checkpoint or a model in it."""

import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from ..errors import InputError, explaining
from ..recipe.schema import Recipe
from . import checkpoint_files as files
from .folder import RunFolder


class Snapshot:
    def __init__(self, run: RunFolder, step: int, path: Path) -> None:
        """`path` is a checkpoint or a model's folder. `files` is the same, even if the run prunes it."""
        self.run, self.step, self.path, self.files = run, step, path, path
        self.is_checkpoint = path.parent == run.checkpoints
        stack = ExitStack()
        self._let_go = weakref.finalize(self, stack.close)
        if self.is_checkpoint:
            self.files = Path(mkdtemp())
            stack.callback(shutil.rmtree, self.files, ignore_errors=True)
            for each in path.iterdir():
                file = stack.enter_context(each.open("rb"))
                (self.files / each.name).symlink_to(f"/proc/{os.getpid()}/fd/{file.fileno()}")

    @classmethod
    def find(cls, name: str, step: int | None = None, checkpoint: bool = False) -> "Snapshot | None":
        """None if it is no part of a run. A run by itself means its newest step."""
        path = Path(os.path.expanduser(name))
        if not (run := RunFolder.holding(path)):
            real = os.path.realpath(path)  # it may be a link, or the current folder
            return cls.find(real, step, checkpoint) if real != str(path) else None
        kept = [(each, run.checkpoint(each)) for each in run.saved_steps()]
        if not checkpoint:
            kept += run.models()  # after a step's checkpoint, and so preferred to it
        if path != run.path:
            named = [(n, x) for n, x in kept if x == path and step in (None, n)]
        elif step is None:
            named = [(n, x) for n, x in kept if not x.name.startswith(run.best.name)]
        else:
            named = [(n, x) for n, x in kept if n == step]
        if chosen := sorted(named, key=lambda each: each[0]):
            try:
                return cls(run, *chosen[-1])
            except FileNotFoundError:
                if chosen[-1][1].exists():
                    raise
                return cls.find(name, step, checkpoint)  # the run has just saved a newer one
        if not kept or (path, step) == (run.path, None):
            raise InputError(f"{run.path} has no checkpoint yet: see checkpoint.every")
        steps = ", ".join(map(str, sorted({each for each, _ in kept})))
        lack = "is not a checkpoint" if path.exists() else "is not there"
        asked = f"{path} {lack}" if step is None else f"{path} does not hold step {step}"
        raise InputError(f"{asked}; the run has kept {'checkpoints of ' * checkpoint}steps {steps}")

    def recipe(self) -> Recipe:
        return Recipe().changed(self.run.settings())

    def manifest(self) -> dict[str, Any]:
        with self.explaining_damage():
            return files.read_manifest(self.files)

    @contextmanager
    def verified(self) -> Iterator[Path]:
        """The checkpoint's files, for one reading. After it, pruning frees their room on the disk."""
        try:
            with self.explaining_damage():
                files.require_whole(self.files, self.manifest())
            yield self.files
        finally:
            self._let_go()

    def explaining_damage(self) -> AbstractContextManager[None]:
        return explaining(f"{self.path} is damaged", files.Damaged, OSError, remedy="name another checkpoint")
