"""Saves all that resuming needs. Prompts and seeds follow from the step's number, so they are not in it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from ..distributed.ranks import Ranks
from ..errors import RunError, explaining
from ..progress import progress
from ..recipe.schema import Recipe
from ..records import State
from . import checkpoint_files as files
from .atomic import discard, explaining_failure, partial_of, publish, remove
from .fingerprint import Fingerprint
from .folder import RunFolder

_TRIAL, _TRIAL_SIZES = ".trial", 2


class Checkpoints:
    """Every rank makes each call, while the ranks are `failing_together`."""

    def __init__(
        self, recipe: Recipe, ranks: Ranks, states: Callable[[], list[State]], fingerprint: Fingerprint
    ) -> None:
        self.settings, self._last_step, self._folder = recipe.checkpoint, recipe.steps, RunFolder(recipe.out)
        self._ranks, self._states, self._fingerprint = ranks, states, fingerprint
        self._newest = ranks.on_first(lambda: max(self._folder.saved_steps(), default=0))
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._copy = files.HostCopy() if self.settings.background and self.settings.every else None
        if self._copy:  # its memory is taken now, and not in the middle of the run
            self._copy.stage(self._share(states()))

    def close(self) -> None:
        self._thread.shutdown()  # whatever ends the run, a checkpoint that is under way is finished

    def is_due(self, step: int) -> bool:
        return bool(self.settings.every) and (step % self.settings.every == 0 or step == self._last_step)

    def save(self, step: int) -> None:
        """In the background, it is on the disk only after `wait`."""
        self.wait()
        if step != self._newest:
            progress.enter("checkpoint")
            self._start_writing(self._folder.checkpoint(step), step, self._states(), self._copy)
            self._newest = step

    def rehearse(self) -> None:
        """Saves a few tensors as a checkpoint is saved, and reads them back, before there is work to lose."""
        path = self._folder.checkpoints / _TRIAL
        with explaining_failure(path):
            self._ranks.on_first(partial(discard, path))
        states = list(map(_smallest, self._states()))
        self._start_writing(path, 0, states, self._copy and files.HostCopy())
        self.wait()
        failure = f"a trial checkpoint in {path.parent} cannot be read back"
        remedy = "every rank must see that folder, on a disk that works"
        with explaining(failure, files.Damaged, OSError, remedy=remedy, kind=RunError):
            files.require_whole(path, files.read_manifest(path))
            files.require_saved(path, {name: x for state in states for name, x in state.tensors.items()})
        self._ranks.meet()
        self._ranks.on_first(partial(discard, path))

    def wait(self) -> None:
        """Until the last one is on the disk."""
        if writing := self._writing:
            progress.enter("checkpoint")
            self._writing = None
            writing.result()
        self._ranks.meet()

    def require_no_failure(self) -> None:
        """Without waiting."""
        if self._writing and all(self._ranks.gather(self._writing.done())):
            self.wait()

    def _share(self, states: list[State]) -> dict[str, Tensor]:
        return files.own_share(
            {name: x for state in states for name, x in state.tensors.items()}, self._ranks
        )

    def _start_writing(self, path: Path, step: int, states: list[State], copy: files.HostCopy | None) -> None:
        """With a `copy`, the tensors may change at once."""
        with explaining_failure(path):
            self._ranks.on_first(partial(partial_of(path).mkdir, parents=True))
        share = copy.stage(self._share(states)) if copy else self._share(states)
        small = {name: content for state in states for name, content in state.files.items()}
        values = deepcopy({key: value for state in states for key, value in state.values.items()})
        write = partial(self._write, path, share, small, {"step": step, **self._fingerprint, **values})
        if copy:
            self._writing = self._thread.submit(write)
        else:
            write()

    def _write(
        self, path: Path, share: dict[str, Tensor], small: dict[str, Any], manifest: dict[str, Any]
    ) -> None:
        unfinished = partial_of(path)
        try:
            with explaining_failure(path):
                files.write_tensors(unfinished, share, self._ranks)
                if not self._ranks.first:
                    return
                for name, content in small.items():
                    save_file(content, unfinished / name)
                files.write_manifest(unfinished, manifest)
                publish(path)
                for old in self._folder.saved_steps()[: -self.settings.keep] if path.name != _TRIAL else ():
                    self._folder.rescue(oldest := self._folder.checkpoint(old), files.is_own)
                    discard(oldest)
        finally:
            if self._ranks.first:
                remove(unfinished)


def _smallest(state: State) -> State:
    """A tensor of each of its smallest sizes, which takes in an optimiser's count of steps and a weight."""
    by_size = {tensor.numel(): name for name, tensor in reversed(state.tensors.items())}
    names = (by_size[size] for size in sorted(by_size)[:_TRIAL_SIZES])
    return replace(state, tensors={name: state.tensors[name] for name in names})
