"""Sends the metrics to TensorBoard and to Weights & Biases."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

from ..errors import InputError, RunError, explaining, first_line
from ..recipe.schema import LogSettings, Recipe
from .atomic import explaining_failure, write_text

Log = Callable[[int, dict[str, float]], None]


def require_trackers(settings: LogSettings) -> None:
    for name, off in (("tensorboard", "false"), ("wandb", '""')):
        if getattr(settings, name) and not find_spec(name):
            raise InputError(f"log.{name} needs `pip install {name}`; log.{name} = {off} does without it")


class Trackers:
    def __init__(self, recipe: Recipe, done: int, warn: Callable[[str], None]) -> None:
        self._warn, self._logs, folder = warn, dict[str, Log](), Path(recipe.out)
        with ExitStack() as stack:
            if recipe.log.tensorboard:
                with explaining_failure(events := folder / "tensorboard"):
                    self._logs["TensorBoard"] = stack.enter_context(_tensorboard(events, done))
            if recipe.log.wandb:
                self._logs["Weights & Biases"] = stack.enter_context(_wandb(recipe, folder))
            self.close = stack.pop_all().__exit__

    def log(self, step: int, metrics: dict[str, Any]) -> None:
        for name, log in list(self._logs.items()):
            try:
                log(step, dict(_scalars(metrics)))
            except Exception as error:  # a copy of metrics.jsonl is not worth a run
                del self._logs[name]
                self._warn(f"warning: {name} gets no more metrics: {first_line(error)}")


@contextmanager
def _tensorboard(folder: Path, done: int) -> Iterator[Log]:
    """Its own writers work in a thread, where a full disk is a traceback."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    def write(**fields: Any) -> None:
        records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        records.flush()

    def log(step: int, scalars: dict[str, float]) -> None:
        write(step=step, summary={"value": [{"tag": k, "simple_value": v} for k, v in scalars.items()]})

    folder.mkdir(exist_ok=True)
    records = RecordWriter((folder / f"events.out.tfevents.{time.time():.6f}").open("wb"))
    try:
        write(file_version="brain.Event:2")
        # TensorBoard forgets the steps from here on, which are about to be made again.
        write(step=done + 1 if done else 0, session_log={"status": "START"})
        yield log
    finally:
        with suppress(OSError):  # only a write that has already been reported is left to fail
            records.close()


@contextmanager
def _wandb(recipe: Recipe, folder: Path) -> Iterator[Log]:
    import wandb

    if not (saved := folder / "wandb-id").exists():
        write_text(saved, uuid.uuid4().hex)
    with explaining("log.wandb: Weights & Biases did not start", kind=RunError):
        run = wandb.init(
            project=recipe.log.wandb,
            name=recipe.log.wandb_name or folder.absolute().name,
            id=saved.read_text(),
            resume="allow",
            dir=folder,
            settings=wandb.Settings(console="off", quiet=True),
        )
    try:
        run.config.update(recipe.values(), allow_val_change=True)
        run.define_metric("*", step_metric="step")  # its own step may never go back, and ours does
        yield lambda step, scalars: run.log(scalars | {"step": step})
    except BaseException:
        run.finish(exit_code=1)
        raise
    run.finish()


def _scalars(metrics: dict[str, Any]) -> Iterator[tuple[str, float]]:
    """A list with a value for each update becomes its mean."""
    for name, value in metrics.items():
        if value is not None and name != "step" and not name.endswith("_quantiles"):
            yield name, fmean(value) if isinstance(value, list) else value
