"""Runs a measurement in a process of its own, so that it shares no memory or imports with another."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[1]


def measure_in_subprocess(module: str, arguments: Sequence[object], launcher: Sequence[str] = ()) -> Any:
    """The module's last line of output, which is JSON."""
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [_ROOT, _ROOT / "kernels", *map(Path, inherited)]
    result = subprocess.run(
        [sys.executable, *launcher, "-m", module, *map(str, arguments)],
        cwd=_ROOT,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(str(path.resolve()) for path in paths)},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        sys.stderr.write(result.stderr)
        raise RuntimeError(next(reversed(result.stderr.strip().splitlines()), f"{module} failed"))
    return json.loads(result.stdout.splitlines()[-1])
