"""Times candidate tiles on this GPU, and writes the table with the fastest: python -m bench.sweep

Copy the tiles.json that it writes over kernels/fest_kernels/_triton/tiles.json, then run `make test-compile`.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import torch

from fest_kernels._backend import Pass
from fest_kernels._records import Head
from fest_kernels._triton import tiles
from fest_kernels._triton.tiles import Tile

from .dry_run import Build, compiling_for, run_pass
from .kernel_tasks import Job
from .record import RESULTS, Record, hardware
from .timing import default_device, interleaved

CANDIDATES = [
    *(Tile(128, 256, 64, warps=8, stages=stages, group=group) for stages in (3, 4) for group in (8, 16, 32)),
    Tile(256, 128, 64, warps=8, stages=3, group=8),
    Tile(128, 128, 64, warps=8, stages=3),
    Tile(128, 128, 64, warps=8, stages=5),
    # Two programs on a multiprocessor: one multiplies while the other does its softmax.
    Tile(128, 128, 64, warps=4, stages=3, programs=2),
    Tile(128, 128, 32, warps=4, stages=4, programs=2),
    Tile(64, 256, 32, warps=4, stages=4, programs=2),
]
_TASK_OF = {Pass.SCORE: "token_logprobs forward", Pass.KEEP: "grpo_loss", Pass.RECOMPUTE: "token_logprobs"}


def with_tile(tile: Tile, kind: Pass, work: Callable[[], object]) -> object:
    usual = tiles.tile_for
    with patch.object(
        tiles, "tile_for", lambda head, asked, n: tile if asked is kind else usual(head, asked, n)
    ):
        return work()


def build_faults(tile: Tile, kind: Pass, arch: int) -> list[str]:
    head = Head(torch.empty(151_936, 1536, dtype=torch.bfloat16, device="meta"), None, None, 1.0)
    with compiling_for(arch) as kernels:
        with_tile(tile, kind, partial(run_pass, kind, head, 8192))
    return [fault for kernel in kernels for fault in Build.of(kernel).faults(arch)]


def fastest(candidates: list[Tile], kind: Pass, job: Job, record: Record) -> Tile:
    """Among those that give the present table's answer."""
    work, works = partial(job.ours, True), {}
    expected = work()
    for tile in candidates:
        works[tile] = partial(with_tile, tile, kind, work)
        for actual, wanted in zip(works[tile](), expected, strict=True):  # type: ignore[call-overload]
            assert (actual - wanted).float().norm() <= 1e-2 * wanted.float().norm(), f"{tile} is wrong"
    times = {tile: median(each) for tile, each in interleaved(works, 9, job.hidden.device).items()}
    record.add(*({"pass": kind.value, **tile._asdict(), "seconds": took} for tile, took in times.items()))
    return min(times, key=times.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no pass after this long")
    options, device = parser.parse_args(), default_device()
    out, deadline = options.out, time.monotonic() + 60 * options.minutes
    if device.type != "cuda" or (arch := tiles.gpu_of(device).arch) not in (80, 90):
        parser.error("the sweep needs an A100 or a Hopper GPU")
    record, table = Record(out, "sweep", device), json.loads(tiles.TABLE_PATH.read_text())
    for kind, task in _TASK_OF.items():
        if time.monotonic() > deadline:
            record.add({"name": kind.value, "not_run": "--minutes ran out"})
            continue
        sound = []
        for tile in CANDIDATES:
            if faults := build_faults(tile, kind, arch):
                record.add({"pass": kind.value, **tile._asdict(), "not_run": "; ".join(faults)})
            else:
                sound.append(tile)
        best = fastest(sound, kind, Job(task, [8192], 1536, 151_936, torch.bfloat16, device), record)
        print(kind.value, best, flush=True)
        table[f"sm_{arch}"]["tiles"][kind.value] = best._asdict()
        table[f"sm_{arch}"]["measured_on"] = hardware(device)
        (out / "tiles.json").write_text(json.dumps(table, indent=2) + "\n")


if __name__ == "__main__":
    main()
