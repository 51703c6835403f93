"""Times each engine on real lengths, and vLLM with our settings beside its defaults.

Without a GPU, vLLM's scheduler runs over a stub, and the time is the host's alone.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from fest_fast.model.loading import paper_config

from . import drafter, embedded
from .lengths import GROUP_SIZE, RESPONSES, published, step_lengths
from .process import measure_in_subprocess
from .record import RESULTS, Record, reason
from .report import sampling_tables
from .timing import default_device
from .vllm_step import ACCEPTANCE, DRAFTS

_OURS = ("fest-fast", "embedded")  # whose failure fails the benchmark
Rows = list[dict[str, Any]]
Part = tuple[str, dict[str, Callable[[], Rows]]]  # what it measures, and each measurement by name


def _vllm(options: argparse.Namespace, device: torch.device, folder: Path) -> Part:
    steps = {stage: step_lengths(stage, options.groups, options.shrink) for stage in options.stages}
    paper_config(architectures=["Qwen2ForCausalLM"]).save_pretrained(folder)
    (folder / "steps.json").write_text(json.dumps({"shrink": options.shrink, "steps": steps}))

    def stepping(way: str, speculates: bool) -> Callable[[], Rows]:
        return partial(measure_in_subprocess, "bench.vllm_step", [folder, way, speculates])

    scale = f", with lengths divided by {options.shrink}" * (options.shrink > 1)
    if device.type != "cuda":
        scale += ", over a stub with an H100's config and a cache in proportion"
    about = (
        f"vLLM at the paper's shape{scale}: {options.groups} groups of {GROUP_SIZE}, their lengths from "
        f"{'the published responses' if published() else 'stated quantiles'}. With speculation, each of "
        f"{DRAFTS} drafts in turn is accepted at a set rate of {ACCEPTANCE}."
    )
    return about, {
        "fest-fast": stepping("ours", False),
        "vLLM's defaults": stepping("defaults", False),
        "fest-fast, speculating": stepping("ours", True),
        "vLLM's defaults, speculating": stepping("defaults", True),
        # On a GPU, random weights might loop, and so undo the forced lengths.
        **({} if device.type == "cuda" else {"fest-fast, looking for loops": stepping("loops", False)}),
    }


def _embedded(options: argparse.Namespace, device: torch.device, folder: Path) -> Part:
    return "The embedded engine, on forced, uneven lengths.", {"embedded": partial(embedded.measure, device)}


def _drafter(options: argparse.Namespace, device: torch.device, folder: Path) -> Part:
    def replay() -> Rows:
        if "FEST_SHARED" not in os.environ:
            raise FileNotFoundError("FEST_SHARED does not name the folder with the published responses")
        return measure_in_subprocess("bench.drafter", [options.windows])

    about = (
        f"vLLM's suffix drafter with {drafter.DRAFTS} drafts, on {options.windows} windows of each set of "
        f"published responses, in the tokens of {drafter.TOKENIZER}."
    )
    return about, {"drafter": replay}


_PARTS = {"vllm": _vllm, "embedded": _embedded, "drafter": _drafter}


def _rows(
    part: str, measurements: dict[str, Callable[[], Rows]], deadline: float
) -> Iterator[dict[str, Any]]:
    for name, measure in measurements.items():
        print(f"{part}: {name}", flush=True)
        if time.monotonic() > deadline:
            yield {"name": name, "not_run": "--minutes ran out"}
        elif part != "embedded" and not find_spec("vllm"):
            yield {"name": name, "not_run": "vLLM is not installed"}
        else:
            try:
                yield from ({"name": name, **row} for row in measure())
            except Exception as failure:
                yield {"name": name, "not_run": reason(failure), "failed": name.startswith(_OURS)}


def main(arguments: list[str] | None = None) -> None:
    device = default_device()
    on_gpu = device.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parts = ["vllm", "embedded"] + ["drafter"] * (not on_gpu)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=parts)
    parser.add_argument("--stages", nargs="+", choices=RESPONSES, default=list(RESPONSES))
    parser.add_argument("--groups", type=int, default=128, help="for vLLM: a rank's share of a step")
    parser.add_argument("--shrink", type=int, default=1 if on_gpu else 16, help="divides vLLM's lengths")
    parser.add_argument("--windows", type=int, default=80, help="for the drafter, of each set of responses")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start nothing new after this")
    options = parser.parse_args(arguments)
    deadline, failed = time.monotonic() + 60 * options.minutes, []
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            about, measurements = _PARTS[part](options, device, Path(folder))
            record = Record(options.out, f"sampling-{part}", device, workload=about)
            for row in _rows(part, measurements, deadline):
                failed += [row["name"]] * row.pop("failed", False)
                record.add(row)
        print(sampling_tables(record.path), end="\n\n")
    if failed:
        raise SystemExit(f"failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
