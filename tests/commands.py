"""Runs the command in this process, and reads what it prints."""

import fcntl
import json
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from fest_fast.cli import main


def printed(command, source, *flags):
    """Its JSON lines, and its notes. `source` is a file, or the rows of one."""
    out, err = StringIO(), StringIO()
    with TemporaryDirectory() as folder, redirect_stdout(out), redirect_stderr(err):
        if isinstance(rows := source, list):
            (source := Path(folder, "rows.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
        status = main([command, str(source), "--reward.workers", "1", *flags])
    assert status == 0, err.getvalue()
    return list(map(json.loads, out.getvalue().splitlines())), err.getvalue()


def rows_read(source, *flags):
    """Each "problem", "answer" and "demo", as training would have them."""
    return printed("data", source, "--json", *flags)[0]


def passing(row, responses, *flags):
    """Those of the responses to a file's row that are graded right."""
    graded, _ = printed("verify", [row | {"response": text} for text in responses], *flags)
    return [each["response"] for each in graded if each["correct"]]


@contextmanager
def in_use(folder):
    """As by another command."""
    with open(folder / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
