"""Measures the built-in graders: their accuracy, and their time beside math-verify's on the same cores.

    FEST_SHARED=... python -m bench.verifier [--cores N] [--skip-library]

Each side starts cold: its time includes starting its worker processes.
"""

import argparse
import json
import logging
import multiprocessing
import os
import platform
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from fest_fast.data.files import read_rows
from fest_fast.data.rows import Row
from fest_fast.verifier import Verdict, Verifier

from .grader_accuracy import GRADERS, accuracy

Result = TypeVar("Result")
REAL = "responses.jsonl.gz"
FILES = (REAL, "math-verify-tests.jsonl", "quirks.jsonl")


def timed(work: Callable[[], Result]) -> tuple[Result, dict[str, float]]:
    """CPU seconds count every process that has ended by the time `work` returns."""

    def cpu() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    wall_before, cpu_before = time.perf_counter(), cpu()
    result = work()
    return result, {"wall": time.perf_counter() - wall_before, "cpu": cpu() - cpu_before}


def by_math_verify(row: Row) -> bool:
    """As its documentation calls it, with its own five-second limits."""
    from math_verify import parse, verify

    logging.disable()
    return verify(parse(f"${row['answer']}$"), parse(row["response"]))


def time_math_verify(finishing: list[Row], slow: list[Row], cores: int) -> tuple[list[bool], Any, Any]:
    def run(rows: list[Row]) -> list[bool]:
        with multiprocessing.get_context("fork").Pool(cores) as pool:
            verdicts = pool.map(by_math_verify, rows, chunksize=1)
            pool.close()
            pool.join()
        return verdicts

    verdicts, finishing_seconds = timed(lambda: run(finishing))
    _, slow_seconds = timed(lambda: run(slow))
    return (
        verdicts,
        finishing_seconds,
        {clock: finishing_seconds[clock] + s for clock, s in slow_seconds.items()},
    )


def by_verifier(name: str, rows: list[Row], cores: int) -> list[Verdict]:
    with Verifier(name, workers=cores) as verifier:
        return verifier.check([row["response"] for row in rows], [row["answer"] for row in rows])


def agreement(rows: list[Row], verdicts: list[Verdict]) -> dict[str, Any]:
    labelled = [(row, v) for row, v in zip(rows, verdicts, strict=True) if not row.get("timed_out")]
    return {
        "rows": len(rows),
        "decided_by": dict(Counter(verdict.decided_by for verdict in verdicts)),
        "differ_from_label": sum(row["math_verify"] != verdict.correct for row, verdict in labelled),
    }


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return " ".join([*names[:1], platform.machine()])


def measure(shared: Path, cores: int, with_library: bool) -> dict[str, Any]:
    files = {name: [row for _, row in read_rows(shared / "verifier" / name)] for name in FILES}
    real = files[REAL]
    finishing, slow = ([row for row in real if row["timed_out"] == flag] for flag in (False, True))
    verdicts, speed = {}, {}
    for name in GRADERS:
        verdicts[name], seconds = timed(partial(by_verifier, name, real, cores))
        speed[name] = {
            "seconds": seconds,
            "seconds_without_timed_out_rows": timed(partial(by_verifier, name, finishing, cores))[1],
            "decided_by": dict(Counter(verdict.decided_by for verdict in verdicts[name])),
        }
    if with_library:
        theirs, finishing_seconds, whole_seconds = time_math_verify(finishing, slow, cores)
        ours = [
            v.correct for row, v in zip(real, verdicts["math-verify"], strict=True) if not row["timed_out"]
        ]
        speed["the library"] = {
            "seconds": whole_seconds,
            "seconds_without_timed_out_rows": finishing_seconds,
            "differs_from_math_verify": sum(a != b for a, b in zip(ours, theirs, strict=True)),
        }
    return {
        "machine": {"processor": processor(), "cores": cores, "python": platform.python_version()},
        "versions": {name: version(name) for name in ("math-verify", "latex2sympy2_extended", "sympy")},
        "speed": speed,
        "accuracy": accuracy(shared, verdicts),
        "agreement_with_the_library": {
            name: agreement(
                rows, verdicts["math-verify"] if name == REAL else by_verifier("math-verify", rows, cores)
            )
            for name, rows in files.items()
        },
    }


def main() -> None:
    available = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--cores", type=int, default=len(available), choices=range(1, len(available) + 1), metavar="N"
    )
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/verifier.json")
    parser.add_argument("--skip-library", action="store_true", help="do not time math-verify itself")
    options = parser.parse_args()
    shared = Path(os.environ.get("FEST_SHARED", ""))
    if not (shared / "verifier" / REAL).is_file():
        parser.error(f"FEST_SHARED must name the folder that holds verifier/{REAL}")
    os.sched_setaffinity(0, available[-options.cores :])
    results = measure(shared, options.cores, not options.skip_library)
    text = json.dumps(json.loads(json.dumps(results), parse_float=lambda x: round(float(x), 4)), indent=2)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(text + "\n")
    print(text)
    if any(file["differ_from_label"] for file in results["agreement_with_the_library"].values()):
        sys.exit("some verdicts differ from math-verify's")
    if unlabelled := results["accuracy"]["disagreements"]["unlabelled"]:
        sys.exit(f"read these rows of {REAL}, and add them to bench/grader_labels.json: {unlabelled}")


if __name__ == "__main__":
    main()
