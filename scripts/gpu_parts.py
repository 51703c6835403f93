"""Runs the parts of `make gpu`, each within its time: every part's figures first, and then the tests."""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from gpu_summary import summary

MOST_FILES = 8  # of a part, with the summary
# Shares of a part's time. Figures that no tests follow may take all of it.
_LAST_FIGURE_STARTS, _FIGURES_END, _LAST_TEST_STARTS = 0.5, 0.75, 0.85
_GRACE = 10  # seconds between the interrupt, on which pytest writes its report, and the kill
_ON_THE_CPU_ANYWAY = "test_trackers or test_ranks or on_two_ranks or of_two_ranks or second_device"


class Part(NamedTuple):
    benchmark: str = ""  # a module, and its arguments
    tests: Mapping[str, list[str]] = MappingProxyType({})  # pytest's arguments, by the name of its report


def _tests_in(folder: str, markers: str) -> dict[str, list[str]]:
    """Those marked `gpu` need all its memory. The rest mostly wait for the compiler, so they share it."""
    sharing = ["-n", str(min(len(os.sched_getaffinity(0)), 8))] if find_spec("xdist") else []
    small = ["-m", f"not gpu and {markers}", "-k", f"not ({_ON_THE_CPU_ANYWAY})", *sharing]
    return {f"{folder}-large": [f"tests/{folder}", "-m", "gpu"], folder: [f"tests/{folder}", *small]}


_OF_KERNELS = _tests_in("kernels", "not compile")
_OF_THE_TRAINER = _tests_in("trainer", "not compile and not slow")  # some of the slow ones need the Hub
# Each is timed beside `paper`. Two runs, with their start-ups, are as much as a part has time for.
BESIDE_PAPER = ("overnight", "w_baseline", "speculation", "compile", "keep_tied", "cut_loops", "grad_vocab")
_OF_OVERNIGHT = {
    name if name == "overnight" else f"lever-{name}": Part(f"bench.overnight --beside {name}")
    for name in BESIDE_PAPER
}
PARTS = {
    "step": Part("bench.step", _OF_THE_TRAINER),
    **_OF_OVERNIGHT,
    "kernels": Part("bench.kernels", _OF_KERNELS),
    "grad_vocab": Part("bench.grad_vocab"),
    "sampling": Part("bench.sampling"),
    "sweep": Part("bench.sweep"),
    "step-tests": Part(tests=_OF_THE_TRAINER),
    "kernels-tests": Part(tests=_OF_KERNELS),
    "vllm-tests": Part(tests={"vllm": ["tests/real_vllm", "-m", "vllm"]}),
}


class Progress:
    """What one part has spent, written and failed at."""

    def __init__(self, part: Part, out: Path, minutes: float) -> None:
        self._part, self._out, self._limit, self._spent = part, out, 60 * minutes, 0.0
        self.files: set[Path] = set()
        self.faults: list[str] = []

    def measure(self) -> None:
        if benchmark := self._part.benchmark:
            options = ["--out", str(self._out), "--minutes", str(_LAST_FIGURE_STARTS * self._limit / 60)]
            self._run(
                benchmark, [*benchmark.split(), *options], _FIGURES_END if self._part.tests else 1.0, {}
            )

    def test(self) -> None:
        for name, arguments in self._part.tests.items():
            deadline = time.time() + _LAST_TEST_STARTS * self._limit - self._spent
            options = ["-q", f"--junitxml={self._out}/tests-{name}.xml", f"--skip-after={deadline}"]
            self._run(f"the tests of {name}", ["pytest", *options, *arguments], 1.0, {"OMP_NUM_THREADS": "2"})
        if len(self.files) >= MOST_FILES:
            self.faults.append(
                f"it wrote {len(self.files)} files and the summary, and may write {MOST_FILES}"
            )

    def _run(self, name: str, arguments: list[str], end: float, environment: dict[str, str]) -> None:
        before, start = dict(_written(self._out)), time.monotonic()
        self.faults.append(f"{name}: interrupted")
        try:
            fault = _fault_of(arguments, end * self._limit - self._spent, environment)
            self.faults[-1:] = [f"{name}: {fault}"] if fault else []
        finally:
            self._spent += time.monotonic() - start
            self.files |= {path for path, written in _written(self._out) if before.get(path) != written}


def _fault_of(arguments: list[str], seconds: float, environment: dict[str, str]) -> str | None:
    """Runs a module. Why it failed is its last line on stderr, since a crash leaves no file to tell."""
    command, grace, said = [sys.executable, "-m", *arguments], min(_GRACE, seconds / 2), [""]
    child = subprocess.Popen(
        command, env=os.environ | environment, stderr=subprocess.PIPE, errors="replace", process_group=0
    )

    def pass_on() -> None:
        for line in child.stderr or ():
            sys.stderr.write(line)
            said[0] = line.strip() or said[0]

    (reader := threading.Thread(target=pass_on, daemon=True)).start()
    try:
        status = child.wait(seconds - grace)
    except subprocess.TimeoutExpired:
        return "stopped at the part's time limit, which MINUTES raises"
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGINT)
            child.wait(grace)
        with suppress(ProcessLookupError):  # what it started would hold the GPU's memory
            os.killpg(child.pid, signal.SIGKILL)
    reader.join(1)
    cause = said[0] if arguments[0] != "pytest" else ""  # whose report has the causes
    return (cause or f"exit status {status}") if status else None


def _written(out: Path) -> Iterator[tuple[Path, int]]:
    return ((path, path.stat().st_mtime_ns) for path in out.rglob("*") if path.is_file())


def run(parts: dict[str, Part], out: Path, minutes: dict[str, float]) -> bool:
    """Ends with a summary to paste into a report, and returns whether all passed."""
    missing = ".whl/ has no wheels, so only what this Python has can run: `make wheels` fetches the rest"
    notes = [] if any(Path(".whl").glob("*.whl")) else [missing]
    print(*notes, sep="\n", flush=True)
    each = {name: Progress(part, out, minutes[name]) for name, part in parts.items()}
    ended = []
    try:
        for progress in each.values():
            progress.measure()
        for name, progress in each.items():
            progress.test()
            ended.append(name)
    finally:
        faults = {name: x.faults or ["interrupted"] * (name not in ended) for name, x in each.items()}
        text = summary(notes, faults, [path for x in each.values() for path in sorted(x.files)])
        print("\n" + text, end="")
        (out / "summary.txt").write_text(text)
    return not any(faults.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, required=True, help="of each part")
    parser.add_argument("--sampling-minutes", type=float, required=True)
    options = parser.parse_args()
    if strange := set(options.parts) - PARTS.keys():
        parser.error(f"PART={min(strange)} is none of {', '.join(PARTS)}")
    names = options.parts or [
        "step",
        "kernels",
        "grad_vocab",
        "sampling",
        *_OF_OVERNIGHT,
        *["vllm-tests"] * bool(find_spec("vllm")),
    ]
    minutes = dict.fromkeys(names, options.minutes) | {"sampling": options.sampling_minutes}
    options.out.mkdir(parents=True, exist_ok=True)
    return int(not run({name: PARTS[name] for name in names}, options.out, minutes))


if __name__ == "__main__":
    sys.exit(main())
