"""Runs the command in this process, and reads what it prints."""

import fcntl
import json
import re
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet

from fest_fast.cli import main

AS_SEEN = "A prompt, as the model sees it"  # one of the `sections`


def _run(command, source, flags, status=0):
    """`source` is a file, or the rows of one."""
    out, err = StringIO(), StringIO()
    with TemporaryDirectory() as folder, redirect_stdout(out), redirect_stderr(err):
        if isinstance(rows := source, list):
            (source := Path(folder, "rows.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
        found = main([command, *map(str, [source, *flags]), "--reward.workers", "1"])
    assert found == status, err.getvalue()
    return out.getvalue(), err.getvalue()


def printed(command, source, *flags):
    """Its JSON lines, and its notes."""
    out, err = _run(command, source, flags)
    return list(map(json.loads, out.splitlines())), err


def refusal(command, source, *flags):
    """The one line that it has for bad input."""
    (line,) = _run(command, source, flags, status=2)[1].splitlines()
    return line


def rows_and_notes(source, *flags):
    """Also how many rows had no answer, which is the first note."""
    rows, notes = printed("data", source, *flags, "--json")
    counts, *notes = notes.splitlines()
    return rows, int(re.search(r"left out (\d+) rows with no answer", counts)[1]), notes


def sections(source, *flags):
    """The text under each title of what `data` shows."""
    _, *parts = re.split(r"\n\n(?=\S)", _run("data", source, flags)[0].removesuffix("\n"))
    each = (part.partition("\n") for part in parts)
    return {title: re.sub(r"(?m)^  (?=.*\S)", "", text) for title, _, text in each}


def trained_on(model, method, *flags):
    """The problems and the demos in a run's prompts.parquet, and what it prints."""
    with TemporaryDirectory() as out:
        said, _ = _run("train", method, [*one_step(model, out), *flags])
        rows = pyarrow.parquet.read_table(Path(out, "prompts.parquet")).to_pylist()
    for row in rows:
        row["answer"], _, row["choices"] = json.loads(row["gold"])
    return [row for row in rows if not row["demo"]], [row for row in rows if row["demo"]], said


def one_step(model, out):
    """Flags for the least that a run can do."""
    flags = """--steps 1 --optim.updates_per_step 1 --checkpoint.every 0 --log.tensorboard false
        --rollout.engine transformers --rollout.prompts 1 --rollout.demo_prompts 1 --rollout.group_size 2
        --rollout.max_tokens 4"""
    return ["--model.path", str(model), "--out", str(out), *flags.split()]


def rows_read(source, *flags):
    """Each "problem", "answer" and "demo", as training would have them."""
    return printed("data", source, *flags, "--json")[0]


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
