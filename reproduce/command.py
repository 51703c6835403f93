"""What the experiments' commands share: their options, and how their results are kept."""

import json
import os
import shutil
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from bench.record import hardware

SAVED = Path(__file__).with_name("results")
DOCS = Path(__file__).parents[1] / "docs"


def parser_of(module: str, description: str | None, out: str) -> ArgumentParser:
    parser = ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("--out", type=Path, default=out, help="default: %(default)s")
    parser.add_argument(
        "--workers", type=_count, default=len(os.sched_getaffinity(0)), help="default: the cores"
    )
    parser.add_argument("--save", action="store_true", help="replace the saved results and the doc's tables")
    return parser


def about() -> dict[str, Any]:
    return {
        "hardware": hardware(torch.device("cpu")),
        "date": str(date.today()),
        "versions": {name: version(name) for name in ("torch", "transformers")},
    }


def write(path: Path, results: dict[str, Any]) -> dict[str, Any]:
    """Returns them as they are read back, so that tables made now and later agree to the digit."""
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.5g}"))
    path.write_text(json.dumps(rounded, indent=1) + "\n")
    return rounded


def save(out: Path, names: Sequence[str]) -> None:
    for name in names:
        if (out / name).exists():
            shutil.copy(out / name, SAVED)


def _count(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError("must be 1 or more")
    return int(text)
