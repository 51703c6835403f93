"""Runs `fest-fast` commands in long-lived worker processes, and remembers which are done."""

import io
import json
import multiprocessing
import os
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from fest_fast.cli import main
from fest_fast.errors import RunError

from .base_model import pretrain
from .design import Settings

_RECIPE = Path(__file__).with_name("recipe.toml")


@dataclass(frozen=True)
class Job:
    """`work` fills `folder`. It is done again if `settings` differ from those that it was done with."""

    folder: Path
    settings: Settings
    work: Callable[[], None]

    @property
    def done(self) -> bool:
        return self._receipt.exists() and json.loads(self._receipt.read_text())["settings"] == self.settings

    @property
    def cpu_seconds(self) -> float:
        return json.loads(self._receipt.read_text())["cpu_seconds"]

    def run(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        start = time.process_time()
        with redirect_stdout(io.StringIO()):
            self.work()
        receipt = {"settings": self.settings, "cpu_seconds": time.process_time() - start}
        unfinished = self._receipt.with_suffix(".partial")
        unfinished.write_text(json.dumps(receipt))
        unfinished.replace(self._receipt)

    @property
    def _receipt(self) -> Path:
        return self.folder / "job.json"


def pretraining(folder: Path, steps: int) -> Job:
    return Job(folder, {"steps": steps}, partial(pretrain, folder, steps))


def training(folder: Path, settings: Settings) -> Job:
    return Job(folder, settings, partial(_command, ["train", _RECIPE], {**settings, "out": folder}))


def evaluation(folder: Path, model: Job, problems: Path) -> Job:
    flags = {"out": folder, "eval.max_tokens": 10, "rollout.engine": "transformers"}
    work = partial(_command, ["eval", model.folder, problems], flags | {"reward.function": "math-strict"})
    return Job(folder, model.settings, work)


class Workers:
    """One thread each, which suits a tiny model best. They share one import of torch, which is slow."""

    def __init__(self, count: int) -> None:
        self.count, self.reused = count, 0
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "fest_fast.training.start"])
        self._pool = ProcessPoolExecutor(count, context, _start_worker)

    def finish(self, jobs: Sequence[Job], title: str) -> None:
        waiting = [job for job in jobs if not job.done]
        self.reused += len(jobs) - len(waiting)
        running: set[Future[None]] = set()
        with tqdm(desc=title, total=len(jobs), initial=len(jobs) - len(waiting), smoothing=0) as bar:
            while waiting or running:
                # None is queued ahead, so Ctrl-C or a failure starts no more.
                while waiting and len(running) < self.count:
                    running.add(self._pool.submit(waiting.pop(0).run))
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                for future in finished:
                    future.result()
                    bar.update()

    def close(self) -> None:
        self._pool.shutdown()


def _start_worker() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the saved results are a CPU's
    torch.set_num_threads(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A killed parent cannot shut the pool down. The job at hand has no receipt, and so is done again."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _command(words: list[str | Path], settings: Settings) -> None:
    arguments = list(map(str, words))
    for key, value in settings.items():
        values = value if isinstance(value, list) else [value]
        arguments += [f"--{key}", *(str(v).lower() if isinstance(v, bool) else str(v) for v in values)]
    with redirect_stderr(io.StringIO()) as complaints:
        status = main(arguments)
    if status:
        raise RunError(f"`fest-fast {' '.join(arguments)}` failed:\n{complaints.getvalue().strip()}")
