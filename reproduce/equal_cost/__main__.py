"""Compares six ways to train, on three tasks, at equal cost: see docs/reproduce.md."""

import json
import sys
from collections.abc import Sequence
from contextlib import closing

from fest_fast.errors import reporting

from ..command import DOCS, SAVED, about, parser_of, save, write
from ..jobs import Workers
from ..tables import page_with
from .experiment import Experiment
from .protocol import Protocol
from .results import plot, tables

PAGE, _RESULTS, _PLOT = DOCS / "reproduce.md", "equal-cost.json", "equal-cost.png"


def main(arguments: Sequence[str], protocol: Protocol) -> int:
    options = parser_of("reproduce.equal_cost", __doc__, "runs/evidence").parse_args(arguments)
    out = options.out.resolve()
    with closing(Workers(options.workers)) as workers:
        tasks = {name: Experiment(protocol, name, out / name, workers).results() for name in protocol.tasks}
    results = write(out / _RESULTS, about() | {"tasks": tasks})
    plot(results, out / _PLOT)
    for name, table in tables(results).items():
        print(f"\n{name}\n{table}")
    if options.save:
        save(out, [_RESULTS, _PLOT])
        PAGE.write_text(saved_page())
    return 0


def saved_page() -> str:
    return page_with(PAGE.read_text(), tables(json.loads((SAVED / _RESULTS).read_text())))


if __name__ == "__main__":
    sys.exit(reporting(lambda: main(sys.argv[1:], Protocol())))
