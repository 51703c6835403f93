"""Pretrains a tiny model, trains it with every method, and compares them: see docs/reproduce.md."""

import json
import sys
from collections.abc import Sequence
from contextlib import closing

from fest_fast.errors import reporting

from . import tables
from .command import DOCS, SAVED, parser_of, save, write
from .design import Design
from .experiment import Experiment
from .jobs import Workers
from .plot import plot
from .workspace import Workspace

PAGE = DOCS / "reproduce.md"
_TUNING, _RESULTS, _PLOT = "tuning.json", "results.json", "results.png"


def main(arguments: Sequence[str], design: Design) -> int:
    parser = parser_of("reproduce", __doc__, "runs/reproduce")
    parser.add_argument("--tune", action="store_true", help="search the grids, and stop")
    options = parser.parse_args(arguments)
    out = options.out
    with closing(Workers(options.workers)) as workers:
        experiment = Experiment(design, Workspace(out), workers)
        if options.tune:
            print(tables.tuning_table(write(out / _TUNING, experiment.tune())))
        else:
            tuned = out / _TUNING if (out / _TUNING).exists() else SAVED / _TUNING
            print(f"With the settings in {tuned}", flush=True)
            results = write(out / _RESULTS, experiment.compare(json.loads(tuned.read_text())))
            plot(results, out / _PLOT)
            print(f"{tables.comparison(results)}\nThe plot is {out / _PLOT}")
    if options.save:
        save(out, [_TUNING, _RESULTS, _PLOT])
        PAGE.write_text(saved_page())
    return 0


def saved_page() -> str:
    """The doc, with the tables of the saved results."""
    results, tuning = (json.loads((SAVED / name).read_text()) for name in (_RESULTS, _TUNING))
    return tables.page_with(PAGE.read_text(), tables.of_the_reproduction(results, tuning))


if __name__ == "__main__":
    sys.exit(reporting(lambda: main(sys.argv[1:], Design())))
