"""Makes a recipe of a name and flags, with its method's defaults and what a resumed run has stored."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..data.sources import each_source, locate, locate_all, locate_template
from ..errors import InputError
from ..own_code import locate_code
from ..recipe.files import COUNTED, SHIPPED, checked
from ..recipe.schema import OWN, Recipe
from ..recipe.values import read_toml
from .refusals import READ_BY, refuse_a_rising_rate, refuse_the_idle, refuse_the_impossible
from .registry import METHODS, find_method

Values = dict[str, Any]


def load_recipe(
    name: str, flags: Values | None = None, stored_in: Callable[[str, Values], Values] = lambda *_: {}
) -> Recipe:
    """Flags win over the file, the file over a resumed run's own values, and those over the method's."""
    flags = _with_one_length(flags or {}, "the flags")
    given = _read_named(name) | flags
    method = given.get("method", Recipe().method)
    out = str(Path(os.path.expanduser(given.get("out") or f"runs/{re.split('[:.]', method)[-1]}")))
    stored = stored_in(out, given)
    if given.get("eval.temperature") == 0 != stored.get("eval.temperature"):
        given.setdefault("eval.samples", 1)
    values = stored | given
    kind = find_method(method := values.get("method") or method)
    declared = {OWN + key: default for key, default in kind.settings.items()}
    own = checked(declared | dict(kind.defaults), f"the defaults of {method}", declared)
    # A file that is run with one --method after another may have the settings of each.
    named = {key: values.pop(key) for key in list(values) if key.startswith(OWN)}
    borrowed = {*READ_BY, *named} - (flags if "method" in flags else given).keys()
    values |= checked({k: named[k] for k in named if k in declared or k not in borrowed}, method, declared)
    averages_to_a_mean = (own | values).get("loss.average", "limit") != "limit"
    defaults = Recipe().values() | ({"loss.policy_scale": 1.0} if averages_to_a_mean else {}) | own
    recipe = Recipe().changed(defaults | values)
    refuse_the_impossible(recipe)
    if not stored:  # a run that has begun goes on as it was, and refuses a change by name
        refuse_a_rising_rate(recipe)
        refuse_the_idle(recipe, (k for k in given if k not in borrowed and values[k] != defaults[k]))
    teacher = os.path.expanduser(recipe.model.teacher) * kind.uses_teacher
    return recipe.changed(
        {
            "out": out,
            "start_from": recipe.start_from and os.path.abspath(os.path.expanduser(recipe.start_from)),
            "model.path": os.path.expanduser(recipe.model.path),
            "model.teacher": os.path.abspath(teacher) if os.path.isdir(teacher) else teacher,
            "reward.function": locate_code(recipe.reward.function),
            "data.problems": locate_all(recipe.data.problems),
            "data.demos": locate_all(recipe.data.demos or recipe.data.problems),
            "data.template": locate_template(recipe.data.template),
            "eval.files": tuple(map(locate, each_source(recipe.eval.files))),
        }
    )


def _read_named(name: str) -> Values:
    """A method's name is a recipe too: its defaults."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    if (path := Path(os.path.expanduser(name))).exists() and not path.is_dir():
        values = checked(read_toml(path), str(path))
        return values if COUNTED.encode() in path.read_bytes() else _with_one_length(values, str(path))
    if name in shipped:
        return _with_one_length(checked(read_toml(shipped[name]), name), name)
    if name in METHODS:
        return {"method": name}
    raise InputError(
        f"{name} is neither a recipe file nor one of ours ({', '.join(shipped)}), "
        f"nor a method's name ({', '.join(METHODS)})"
    )


def _with_one_length(values: Values, source: str) -> Values:
    """Its steps also win over the epochs of whatever it is put over."""
    if "steps" in values and values.get("epochs"):
        raise InputError(f"{source}: steps and epochs each say how long the run is: give one")
    return values | {"epochs": 0.0} if "steps" in values else values
