"""Calls a user's functions with a step's metrics."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from ..errors import RunError, first_line

Callback = Callable[[dict[str, Any]], Any]


def call_back(callbacks: Sequence[Callback], metrics: dict[str, Any]) -> tuple[dict[str, float], bool]:
    """The numbers that they add, in place or by returning them, and whether one returned True, to stop."""
    added: dict[str, float] = {}
    stops = False
    for callback in callbacks:
        known = metrics | added
        try:
            result = callback(given := deepcopy(known))
            if isinstance(result, Mapping):
                given |= result
            elif not isinstance(result, bool | np.bool_ | None):
                raise TypeError(
                    f"it returned {result!r:.40}, and not None, a dict of numbers or True to stop"
                )
            stops |= result is True or result is np.True_
            # As text, since NaN does not equal itself.
            if changed := [key for key in given if key in known and repr(given[key]) != repr(known[key])]:
                raise ValueError(f"it may add metrics, but it changed {changed[0]!r}")
            added |= {str(key): float(value) for key, value in given.items() if key not in known}
        except Exception as error:
            name, cause = getattr(callback, "__name__", type(callback).__name__), first_line(error)
            raise RunError(f"the callback {name} failed: {type(error).__name__}: {cause}") from error
    return added, stops
