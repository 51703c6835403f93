"""Short ways to read a file, and to open a run's streams."""

from fest_fast.data.conversations import Conversation
from fest_fast.data.examples import Example, read_source
from fest_fast.data.selection import select
from fest_fast.data.streams import Streams
from fest_fast.data.tokens import Codec
from fest_fast.own_code import Named
from fest_fast.recipe.schema import Recipe
from tests.tiny import tiny_tokenizer


def example(question, *rest, **named):
    return Example(Conversation.of(question), *rest, **named)


def read_in_memory(rows, settings=None, with_rows=False):
    return read_source(Named("the rows", rows), settings, with_rows)


def examples_in(path, settings=None):
    """With the number of rows that had no answer."""
    reading = read_source(path, settings)
    return reading.examples, reading.unanswered


def streams_of(grader, changes, uses_demos=True, benchmarks=()):
    recipe = Recipe().changed({"data.demos": changes["data.problems"]} | changes)
    codec = Codec(tiny_tokenizer(), [1], recipe.data, recipe.rollout.stop)
    return Streams(select(recipe, codec, grader, uses_demos, benchmarks=benchmarks), recipe)
