"""Which tile a matrix kernel gets.

The choice is looked up, never timed during a run: timed choices would change the bits between runs.
`bench/sweep.py` writes tiles.json.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
import triton

from .._backend import Pass
from .._records import Head
from .matrix_kernels import INTERPRETED

TABLE_PATH = Path(__file__).with_name("tiles.json")


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    group: int = 16  # row tiles that walk the vocabulary together
    programs: int = 1  # for each multiprocessor


class Gpu(NamedTuple):
    arch: int  # 90 for Hopper
    multiprocessors: int


# For the cases that the table leaves out. Both fit the 99 KiB of shared memory of the smallest Ampere.
SMALL = Tile(rows=128, columns=64, depth=64, warps=8, stages=3)
SMALL_FP32 = Tile(rows=64, columns=64, depth=32, warps=4, stages=2)


@cache
def gpu_of(device: torch.device) -> Gpu:
    if INTERPRETED:
        return Gpu(arch=90, multiprocessors=2)
    properties = torch.cuda.get_device_properties(device)
    return Gpu(10 * properties.major + properties.minor, properties.multi_processor_count)


def tile_for(head: Head, kind: Pass, tokens: int) -> Tile:
    if INTERPRETED:
        return _interpreter_tile(tokens, *head.weight.shape)
    return gpu_tile(gpu_of(head.weight.device).arch, head, kind)


def gpu_tile(arch: int, head: Head, kind: Pass) -> Tile:
    if head.weight.dtype == torch.float32:
        return SMALL_FP32
    if head.bias is not None or head.softcap is not None:
        return SMALL  # their epilogues need the registers
    return _table().get((f"sm_{arch}", kind.value), SMALL)


@cache
def _table() -> dict[tuple[str, str], Tile]:
    entries = json.loads(TABLE_PATH.read_text())
    return {(arch, kind): Tile(**tile) for arch in entries for kind, tile in entries[arch]["tiles"].items()}


def _interpreter_tile(tokens: int, vocab: int, width: int) -> Tile:
    """The interpreter pays for each operation, so its tiles are as large as Triton allows."""

    def cover(size: int, most: int) -> int:
        return min(max(triton.next_power_of_2(size), 16), most)

    return Tile(cover(tokens, 256), cover(vocab, 4096), cover(width, 64), warps=4, stages=1)
