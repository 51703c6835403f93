"""Compare runs on one HTML page."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import InputError, explaining
from ..terminal import printable

_SUFFIXES = {"out": (".html", ".htm"), "csv": (".csv",), "latex": (".tex",)}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN",
        help="a run's or an evaluation's folder; runs that differ only by seed are grouped",
    )
    parser.add_argument("--out", default="report.html", help="the page to write (default: report.html)")
    parser.add_argument(
        "--against",
        choices=("steps", "tokens", "hours"),
        help="draw the curves against this cost, and compare all at the most of it that each has spent",
    )
    parser.add_argument("--at", type=float, metavar="COST", help="compare at so many steps, tokens or hours")
    parser.add_argument(
        "--csv", metavar="FILE", help="also write the table of differences, for a spreadsheet"
    )
    parser.add_argument("--latex", metavar="FILE", help="also write it as a LaTeX tabular")


def run(options: Namespace) -> int:
    from ..report.comparison import compare
    from ..report.groups import seed_groups
    from ..report.page import render
    from ..report.runs import read_runs
    from ..report.tables import as_csv, as_latex
    from ..report.wording import comparison_lines

    named = {flag: getattr(options, flag) for flag in _SUFFIXES}
    paths = {flag: Path(os.path.expanduser(name)) for flag, name in named.items() if name is not None}
    for flag, path in paths.items():
        if path.suffix.lower() not in _SUFFIXES[flag]:  # so that a slip cannot overwrite a run's file
            raise InputError(f"--{flag} must name a file that ends in {_SUFFIXES[flag][0]}, not {path}")
    runs = read_runs(options.runs, options.against or "steps")
    groups = seed_groups(runs)
    comparisons = compare(groups, options.against, options.at)
    is_ranked = any(row.standing.group.trained for each in comparisons.rankings for row in each.rows)
    if options.at is not None and not is_ranked:
        raise InputError(f"--at: no run has an evaluation at {options.at:g} {comparisons.axis}, or around it")
    if len(paths) > 1 and not comparisons.rankings:
        raise InputError("--csv and --latex tabulate accuracy, but no run has a finished evaluation")
    tables = {"csv": as_csv, "latex": as_latex}
    for flag, path in paths.items():
        text = render(groups, comparisons) if flag == "out" else tables[flag](comparisons)
        with explaining(f"--{flag}: {path} cannot be written", OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    lines = comparison_lines(comparisons) if any(each.evaluations for each in runs) else []
    print(printable("\n".join([*lines, f"wrote {', '.join(map(str, paths.values()))}"])))
    return 0
