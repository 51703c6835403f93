"""The rankings for a spreadsheet and for a paper."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain

from ..terminal import printable
from .comparison import Comparisons
from .standings import Estimate
from .wording import bounds, percent, place, points

_FIGURES = ("accuracy", "from_first", "from_best")
_SPELT = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX = {x: rf"\{x}" for x in "&%$#_{}"} | {x: rf"\text{name}{{}}" for x, name in _SPELT.items()}


def as_csv(comparisons: Comparisons) -> str:
    """A row for each group and benchmark, and one with no benchmark for their mean. Figures are in points."""
    ends = [figure + end for figure in _FIGURES for end in ("", "_low", "_high", "_over")]
    # Quoted, for the locales that split at a semicolon.
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["suite", "first", "group", "seeds", comparisons.axis, "benchmark", *ends, "notes"])
    for first, ranked in comparisons.rankings:
        for own, *gains in ranked:
            about = own.evaluation.suite, first.group.name, own.group.name, len(own.readings), own.cost
            for name in (None, *own.scores):
                figures = chain(*map(_cells, [own.accuracy(name), *(each.on(name) for each in gains)]))
                writer.writerow(map(_inert, [*about, name, *figures, "; ".join(gains[0].caveats())]))
    return text.getvalue()


def as_latex(comparisons: Comparisons) -> str:
    """A tabular for each ranking. It needs no package."""
    lines = []
    for first, ranked in comparisons.rankings:
        head = ["", "seeds", "accuracy (%)", f"difference from {first.group.name}", "interval over"]
        lines += [r"\begin{tabular}{lrrrl}", r"\hline", " & ".join(map(_escaped, head)) + r" \\", r"\hline"]
        notes = [f"On {', '.join(first.scores)}, {place(comparisons)}. 95% intervals; the best is in bold."]
        for own, comparison, _ in ranked:
            accuracy, gain = own.accuracy(), comparison.mean
            score = f"{percent(accuracy.mean)} ({bounds(accuracy, signed=False)})"
            cells = [
                f"{{{_escaped(own.group.name)}}}",  # or \\ would take a leading [ or * for its own
                str(len(own.readings)),
                rf"\textbf{{{score}}}" if own is ranked[0].standing else score,
                f"{points(gain.mean)} ({bounds(gain)})" if gain else "",
            ]
            cells[2:] = [re.sub(r"[-+]", r"$\g<0>$", cell) for cell in cells[2:]]
            lines.append(" & ".join([*cells, (gain or accuracy).over]) + r" \\")
            notes += [f"{own.group.name}: {caveat}." for caveat in comparison.caveats()]
        lines += [r"\hline", r"\end{tabular}", "", *(rf"{{\footnotesize {_escaped(x)}}}" for x in notes), ""]
    return "\n".join(lines)


def _cells(estimate: Estimate | None) -> Iterator[float | str | None]:
    figures = [estimate.mean, *(estimate.interval or (None, None))] if estimate else [None] * 3
    yield from (x if x is None else round(100 * x, 4) for x in figures)
    yield estimate.over if estimate else None


def _inert(cell: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    return re.sub(r"^(?=\s*[-+=@]|\s)", "'", printable(cell)) if isinstance(cell, str) else cell


def _escaped(text: str) -> str:
    return " ".join(printable(text).split()).translate(str.maketrans(_LATEX))
