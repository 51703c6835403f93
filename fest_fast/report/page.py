"""Fills the templates. The page has no script, and its policy allows its own style sheet and nothing else."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from inspect import getmembers, isfunction
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from ..terminal import printable
from . import wording
from .axes import linear_axis
from .charts import Charts
from .comparison import Comparisons
from .groups import SeedGroup, split_settings
from .samples import abridged, sample_groups


def render(groups: Sequence[SeedGroup], comparisons: Comparisons) -> str:
    runs = [run for group in groups for run in group.runs]
    environment = _environment()
    style = environment.get_template("style.css").render(groups=groups)
    differing, shared = split_settings(runs)
    timings = {run: run.seconds_by_phase() for run in runs if run.total("seconds")}
    phases = dict.fromkeys(phase for timing in timings.values() for phase in timing)
    differences = [x for each in comparisons.rankings for row in each.rows if (x := row.from_first.mean)]
    return environment.get_template("page.html").render(
        style=Markup(style),  # it holds nothing from a run but its number
        style_hash=Markup(b64encode(sha256(style.encode()).digest()).decode()),
        runs=runs,
        groups=groups,
        charts=Charts(groups, comparisons.axis),
        comparisons=comparisons,
        difference_axis=linear_axis([0, *(end for d in differences for end in d.interval or [d.mean])]),
        timings=timings,
        phases=sorted(phases, key=lambda phase: phase == "other"),
        differing=differing,
        shared=shared,
        samples={run: sample_groups(run) for run in runs},
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fest_fast.report"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        finalize=_inert,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(getmembers(wording, isfunction), abridged=abridged)
    return environment


def _inert(value: Any) -> Any:
    """Escaping stops markup. This also stops the marks that reorder text, and what UTF-8 cannot hold."""
    return printable(value) if type(value) is str else value
