"""Figures as text, for the page and the terminal alike."""

from .comparison import Comparisons, Difference


def figure(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def points(share: float) -> str:
    """A difference, in percentage points."""
    return f"{100 * share:+z.1f}"


def duration(seconds: float) -> str:
    units = ((2 * 86400, 86400, "days"), (2 * 3600, 3600, "h"), (120, 60, "min"))
    size, unit = next(((size, unit) for least, size, unit in units if seconds >= least), (1, "s"))
    return f"{figure(seconds / size)} {unit}"


def bounds(difference: Difference) -> str:
    return " to ".join(map(points, difference.interval)) if difference.interval else "all problems alike"


def comparison_lines(comparisons: Comparisons, first: str) -> list[str]:
    lines = [
        f"  {each.run.name}: {points(each.mean.mean)} ({bounds(each.mean)}) on {', '.join(each.gains)}"
        + "".join(f"; {caveat}" for caveat in each.caveats())
        for each in comparisons.made
    ]
    lines += [f"  {run.name}: not comparable: {reason}" for run, reason in comparisons.refused.items()]
    heading = f"accuracy against {first}, in points (95% interval over problems, not over seeds)"
    return [heading, *lines] if lines else []
