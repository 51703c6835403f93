"""The reader itself, for what `fest-fast data` does not print, and for rows in memory."""

from fest_fast.data.examples import read_source
from fest_fast.own_code import Named
from fest_fast.recipe.schema import DataSettings, RolloutSettings


def read_file(path, **data):
    return read_source(str(path), DataSettings(**data))


def read_in_memory(rows, **data):
    return read_source(Named("the rows", rows), DataSettings(**data))


def demo_trace(codec, row):
    """The ids and the mask of a row's demo."""
    rollout = RolloutSettings(tools=tuple(codec.tools))
    (example,) = read_source(Named("the row", [row]), rollout=rollout).examples
    return codec.demo_trace(example.problem, example.demo)
