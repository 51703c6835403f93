"""All that resuming needs. Prompts and seeds follow from the step's number, so they are not among it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..data.streams import NO_DEMOS
from ..distributed.ranks import Ranks
from ..errors import InputError, RunError, first_line
from ..model.sharding import local
from ..progress import progress
from ..recipe.schema import CheckpointSettings
from ..records import Saved, State, Stateful
from . import checkpoint_files as files
from .atomic import discard, explaining_failure, partial_of, publish, remove
from .folder import RunFolder
from .origin import require_same_data, require_same_model

_TRIAL, _TRIAL_SIZES = ".trial", 2


def newest_manifest(folder: RunFolder) -> dict[str, Any]:
    """Of the newest checkpoint whose own is whole. Empty if there is none."""
    for step in reversed(folder.saved_steps()):
        with suppress(files.Damaged):
            return files.read_manifest(folder.checkpoints / str(step))
    return {}


def load_parts(path: Path, parts: Sequence[Stateful], ranks: Ranks, read: Any = files.read_tensors) -> None:
    def file(name: str) -> dict[str, Any]:
        return load_file(path / name) if (path / name).exists() else {}

    if not path.is_dir():
        raise InputError(f"a rank cannot find {path}: every node must see the same run folder")
    try:
        saved = Saved(partial(read, path), file, files.read_manifest(path), ranks.device)
        for part in parts:
            part.load_state_dict(saved)
    except (files.Damaged, OSError, SafetensorError) as error:
        raise InputError(
            f"{path} cannot be loaded ({first_line(error)}): move it away to resume from the one before"
        ) from None


def _smallest(state: State) -> State:
    """A tensor of each of its smallest sizes, which takes in an optimiser's count of steps and a weight."""
    by_size = {tensor.numel(): name for name, tensor in reversed(state.tensors.items())}
    names = (by_size[size] for size in sorted(by_size)[:_TRIAL_SIZES])
    return replace(state, tensors={name: state.tensors[name] for name in names})


@dataclass
class Checkpoints:
    settings: CheckpointSettings
    last_step: int
    folder: RunFolder
    ranks: Ranks
    parts: Sequence[Stateful]
    origin: dict[
        str, Any
    ]  # `Streams.origin`, a hash of the "model" that the run began with, and its "config"
    _newest: int = 0
    _copy: files.HostCopy | None = None
    _writing: Future[None] | None = None

    def __enter__(self) -> Self:
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()  # whatever ends the run, a checkpoint that is under way is finished

    def restore(
        self, warn: Callable[[str], None], lasting: list[Stateful], anew: Callable[[], list[Stateful]]
    ) -> int:
        """Loads the newest that is whole, and returns its step, or 0 if there is none.

        If its demos were others, only the `lasting` parts are loaded, and the rest are made `anew`.
        """
        with self.ranks.failing_together():
            step = self._newest_whole(warn) if self.folder.writes else 0
        self._newest = self.ranks.gather(step)[0]
        with self.ranks.failing_together():
            if self._newest:
                self._load(self._path(self._newest), warn, lasting, anew)
        return self._newest

    def is_due(self, step: int) -> bool:
        return bool(self.settings.every) and (step % self.settings.every == 0 or step == self.last_step)

    def use_background(self, spare_bytes: int) -> bool:
        """Unless it is told, only if a copy takes at most half of every rank's spare host memory."""
        if not self.settings.every or self.settings.background is False:
            return self.settings.background is not False
        share = self._share([part.state_dict() for part in self.parts])
        size = sum(local(tensor).nbytes for tensor in share.values())
        if self.settings.background is True or all(self.ranks.gather(2 * size <= spare_bytes)):
            self._copy = files.HostCopy()
            self._copy.stage(share)
        return bool(self._copy)

    def save(self, step: int) -> None:
        """In the background, it is on the disk only after `wait`."""
        self.wait()
        if step == self._newest:
            return
        progress.enter("checkpoint")
        with self._together(path := self._path(step)):
            states = [part.state_dict() for part in self.parts]
        self._start_writing(path, step, states, self._copy)
        self._newest = step

    def rehearse(self) -> None:
        """Saves a few tensors as a checkpoint is saved, and reads them back, before there is work to lose."""
        path = self.folder.checkpoints / _TRIAL
        with self._together(path):
            states = [_smallest(part.state_dict()) for part in self.parts]
            if self.folder.writes:
                discard(path)
        self._start_writing(path, 0, states, self._copy and files.HostCopy())
        self.wait()
        saved = {name: tensor for state in states for name, tensor in state.tensors.items()}
        with self.ranks.failing_together():
            try:
                files.require_whole(path, files.read_manifest(path))
                files.require_saved(path, saved)
            except (files.Damaged, OSError) as error:
                raise RunError(
                    f"a trial checkpoint in {path.parent} cannot be read back ({first_line(error)}): "
                    "every rank must see that folder, on a disk that works"
                ) from None
        if self.folder.writes:
            discard(path)

    def wait(self) -> None:
        """Until the last one is on the disk. If that failed, every rank raises."""
        if writing := self._writing:
            progress.enter("checkpoint")
            self._writing = None
            with self.ranks.failing_together():
                writing.result()

    def require_no_failure(self) -> None:
        """Without waiting."""
        if self._writing and all(self.ranks.gather(self._writing.done())):
            self.wait()

    def _share(self, states: list[State]) -> dict[str, Tensor]:
        return files.own_share({name: x for state in states for name, x in state.tensors.items()}, self.ranks)

    def _start_writing(self, path: Path, step: int, states: list[State], copy: files.HostCopy | None) -> None:
        """With a `copy`, the tensors may change at once."""
        with self._together(path):
            if self.folder.writes:
                partial_of(path).mkdir(parents=True)
        share = copy.stage(self._share(states)) if copy else self._share(states)
        small = {name: content for state in states for name, content in state.files.items()}
        values = deepcopy({key: value for state in states for key, value in state.values.items()})
        write = partial(self._write, path, share, small, {"step": step, **self.origin, **values})
        if copy:
            self._writing = self._thread.submit(write)
        else:
            with self.ranks.failing_together():
                write()

    def _write(
        self, path: Path, share: dict[str, Tensor], small: dict[str, Any], about: dict[str, Any]
    ) -> None:
        unfinished = partial_of(path)
        try:
            with explaining_failure(path):
                files.write_tensors(unfinished, share, self.ranks)
                if self.folder.writes:
                    for name, content in small.items():
                        save_file(content, unfinished / name)
                    files.write_manifest(unfinished, about)
                    publish(path)
                if self.folder.writes and path.name != _TRIAL:
                    for old in self.folder.saved_steps()[: -self.settings.keep]:
                        discard(self._path(old))
        finally:
            if self.folder.writes:
                remove(unfinished)

    def _path(self, step: int) -> Path:
        return self.folder.checkpoints / str(step)

    @contextmanager
    def _together(self, path: Path) -> Iterator[None]:
        with self.ranks.failing_together(), explaining_failure(path):
            yield

    def _newest_whole(self, warn: Callable[[str], None]) -> int:
        damaged: dict[Path, str] = {}
        for step in reversed(self.folder.saved_steps()):
            path = self._path(step)
            try:
                about = files.read_manifest(path)
                require_same_model(path, about, self.origin)
                require_same_data(path, about, self.origin)
                files.require_whole(path, about)
            except files.Damaged as error:
                damaged[path] = f"{path} is damaged ({error})"
                continue
            if step > self.last_step:
                raise InputError(f"steps is {self.last_step}, but {path} is already past that")
            for path, fault in damaged.items():
                discard(aside := path.with_suffix(".damaged"))
                warn(f"warning: {fault}; it is passed over, and kept as {path.rename(aside).name}")
            return step
        if damaged:
            fault = next(iter(damaged.values()))
            raise InputError(f"{fault}, and no earlier one is whole: move them away to start from step 0")
        return 0

    def _load(
        self,
        path: Path,
        warn: Callable[[str], None],
        lasting: list[Stateful],
        anew: Callable[[], list[Stateful]],
    ) -> None:
        load_parts(path, lasting, self.ranks)
        about = files.read_manifest(path)
        is_changed = about["data"] != self.origin["data"]
        is_stale = is_changed and self.origin["demos"] not in (about.get("demos"), NO_DEMOS)
        if is_stale:
            self.parts = [*lasting, *anew()]
        else:
            load_parts(path, [part for part in self.parts if all(part is not x for x in lasting)], self.ranks)
        if is_changed:
            warn(
                f"warning: the data is read differently than up to step {about['step']}, by this version or "
                "beside these eval.files, and the run goes on with it as it is read now"
                + "; the method's state starts afresh, since the demos may be others"
                * is_stale
            )
