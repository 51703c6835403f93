"""Figures as text, for the page and the terminal alike."""

from .comparison import Comparisons, Ranking
from .standings import Estimate


def figure(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def points(share: float) -> str:
    """A difference, in percentage points."""
    return f"{100 * share:+z.1f}"


def duration(seconds: float) -> str:
    units = ((2 * 86400, 86400, "days"), (2 * 3600, 3600, "h"), (120, 60, "min"))
    size, unit = next(((size, unit) for least, size, unit in units if seconds >= least), (1, "s"))
    return f"{figure(seconds / size)} {unit}"


def tick(value: float) -> str:
    units = {1e9: "B", 1e6: "M", 1e3: "k"}
    size = next((size for size in units if size <= abs(value) < 1e3 * size), 1)
    return f"{value / size:g}{units.get(size, '')}"


def bounds(estimate: Estimate, signed: bool = True) -> str:
    ends = map(points if signed else percent, estimate.interval or ())
    return " to ".join(ends) or f"all {estimate.over} alike"


def place(comparisons: Comparisons) -> str:
    cost = comparisons.cost
    return "at the newest evaluations" if cost is None else f"after {figure(cost)} {comparisons.axis}"


def verdict(ranking: Ranking) -> str:
    best, *others = ranking.rows
    leads = {row.standing.group.name: row.from_best.mean for row in others}
    text = f"{best.standing.group.name} is best, at {percent(best.standing.accuracy().mean)}%"
    if close := [name for name, lead in leads.items() if not (lead and lead.sign < 0)]:
        return f"{text}, but cannot be told from {', '.join(close)}"
    if any(lead and lead.over == "problems" for lead in leads.values()):
        return f"{text}, by more than the choice of problems explains; other seeds may differ"
    return f"{text}, by more than the seeds explain"


def comparison_lines(comparisons: Comparisons) -> list[str]:
    lines = []
    for ranking in (each for each in comparisons.rankings if each.rows[1:]):
        first = ranking.first.group.name
        lines.append(f"accuracy against {first}, {place(comparisons)}, in points (95% interval)")
        for own, each, _ in ranking.rows:
            gain, caveats = each.mean, list(each.caveats())
            over = f" over {gain.over}" if gain and gain.interval else ""
            text = [f"{points(gain.mean)} ({bounds(gain)}{over}) on {', '.join(each.shared)}"] if gain else []
            lines += [f"  {own.group.name}: {'; '.join(text + caveats)}"] if text or caveats else []
        lines.append(verdict(ranking))
    return lines + [f"{group.name}: not comparable: {why}" for group, why in comparisons.refused.items()]
