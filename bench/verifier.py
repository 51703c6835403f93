"""Times the verifier beside math-verify on the same cores, and counts the verdicts that differ.

    FEST_SHARED=... python -m bench.verifier [--cores N]

Both sides start cold: their times include starting their worker processes.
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
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from fest_fast.data.files import Row, read_rows
from fest_fast.verifier import Verdict, Verifier, _native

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


def by_verifier(rows: list[Row], cores: int) -> list[Verdict]:
    with Verifier(workers=cores) as verifier:
        return verifier.check([row["response"] for row in rows], [row["answer"] for row in rows])


def native_rate(rows: list[Row]) -> dict[str, Any]:
    jobs = [(row["response"], row["answer"]) for row in rows]
    megabytes = sum(len(response.encode()) for response, _ in jobs) / 1e6
    runs = sorted(
        (timed(lambda: _native.judge(jobs))[1] for _ in range(9)), key=lambda seconds: seconds["cpu"]
    )
    reasons = Counter(result for result in _native.judge(jobs) if isinstance(result, str))
    return {
        "megabytes": megabytes,
        "median_megabytes_per_second": {clock: megabytes / s for clock, s in runs[len(runs) // 2].items()},
        "not_sure_because": dict(reasons.most_common()),
    }


def agreement(rows: list[Row], verdicts: list[Verdict]) -> dict[str, Any]:
    labelled = [(row, v) for row, v in zip(rows, verdicts, strict=True) if not row.get("timed_out")]
    return {
        "rows": len(rows),
        "decided_by": dict(Counter(verdict.decided_by for verdict in verdicts)),
        "differ_from_label": sum(row["math_verify"] != verdict.correct for row, verdict in labelled),
    }


def race(rows: int, ours: dict[str, float], theirs: dict[str, float]) -> dict[str, Any]:
    speedup = {clock: theirs[clock] / ours[clock] for clock in ours}
    return {"rows": rows, "verifier_seconds": ours, "math_verify_seconds": theirs, "speedup": speedup}


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return " ".join([*names[:1], platform.machine()])


def measure(folder: Path, cores: int) -> dict[str, Any]:
    files = {name: [row for _, row in read_rows(folder / name)] for name in FILES}
    real = files[REAL]
    finishing, slow = ([row for row in real if row["timed_out"] == flag] for flag in (False, True))
    verdicts, whole_seconds = timed(lambda: by_verifier(real, cores))
    finishing_verdicts, finishing_seconds = timed(lambda: by_verifier(finishing, cores))
    theirs, their_finishing_seconds, their_whole_seconds = time_math_verify(finishing, slow, cores)
    return {
        "machine": {"processor": processor(), "cores": cores, "python": platform.python_version()},
        "versions": {name: version(name) for name in ("math-verify", "latex2sympy2_extended", "sympy")},
        "files": {
            name: agreement(rows, verdicts if name == REAL else by_verifier(rows, cores))
            for name, rows in files.items()
        },
        "differ_from_this_run": sum(a.correct != b for a, b in zip(finishing_verdicts, theirs, strict=True)),
        "native_share": sum(verdict.decided_by == "native" for verdict in verdicts) / len(real),
        "native_on_one_core": native_rate(real),
        "whole": race(len(real), whole_seconds, their_whole_seconds),
        "without_timed_out_rows": race(len(finishing), finishing_seconds, their_finishing_seconds),
    }


def main() -> None:
    available = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--cores", type=int, default=len(available), choices=range(1, len(available) + 1), metavar="N"
    )
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/verifier.json")
    options = parser.parse_args()
    folder = Path(os.environ.get("FEST_SHARED", "")) / "verifier"
    if not (folder / REAL).is_file():
        parser.error(f"FEST_SHARED must name the folder that holds verifier/{REAL}")
    os.sched_setaffinity(0, available[-options.cores :])
    results = measure(folder, options.cores)
    text = json.dumps(json.loads(json.dumps(results), parse_float=lambda x: round(float(x), 4)), indent=2)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(text + "\n")
    print(text)
    if any(file["differ_from_label"] for file in results["files"].values()):
        sys.exit("some verdicts differ from math-verify's")


if __name__ == "__main__":
    main()
