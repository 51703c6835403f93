"""The problems to ask, and how each one's row is written so that training reads the same problem."""

import json
import pickle
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..data.examples import Example, joined, problem_key, read_source, require_named
from ..data.rows import Row, column_name
from ..data.shapes import MARK
from ..data.solutions import as_truth
from ..data.sources import each_source
from ..data.tokens import Codec
from ..errors import InputError
from ..evaluation.suite import digest
from ..own_code import Named
from ..recipe.schema import Recipe
from ..verifier.grader import Grader, has_built_in


class Problems(NamedTuple):
    examples: dict[str, Example]  # by id, in the order to ask them
    row: Callable[[Example, str], Row]  # of one, with its demo
    digest: str
    summary: list[str]


def read_problems(files: Sequence[str], recipe: Recipe, grader: Grader, codec: Codec | None) -> Problems:
    data, limit = recipe.data, recipe.data.max_prompt_tokens
    readings = {path: read_source(path, data, with_rows=True) for path in each_source(files)}
    require_named(readings, data, ["problem", "answer"])
    reading = joined(list(readings.values()))
    needs_no_gold = grader.reads_rows and not has_built_in(recipe.reward.function)
    graded = {digest(problem_key(x.problem)): x for x in reading.examples[::-1] if x.answer or needs_no_gold}
    identity, kept = (
        digest([reading.digest, [[key, x.answer] for key, x in graded.items()]]),
        list(graded.items()),
    )
    if codec:
        kept = [(key, x) for key, x in kept if codec.may_fit(x.problem, limit)]
        prompts = codec.each_prompt_ids([example.problem for _, example in kept])
        kept = [each for each, ids in zip(kept, prompts, strict=True) if len(ids) <= limit]
    line = (
        f"{len(kept):,} problems from {', '.join(files)}; left out {reading.rows - len(graded):,} repeats "
        f"and rows with no answer, and {len(graded) - len(kept):,} over data.max_prompt_tokens ({limit:,})"
    )
    if not kept:
        raise InputError(line)
    random.Random(recipe.seed).shuffle(kept)
    some = [example for _, example in kept[:100]]
    # The fewest columns are added: the gold may have been in an old solution, and a chat in a CSV's cell.
    for added in ((), ("answer",), ("answer", "problem", "messages")):
        with suppress(InputError):
            read = read_source(Named("", [_row(added, x, "so") for x in some]), data, with_rows=True).examples
            if [(x.problem, x.answer, x.demo) for x in read] == [(x.problem, x.answer, "so") for x in some]:
                return Problems(dict(kept), partial(_row, added), identity, [line, *reading.notes])
    raise InputError("as JSON Lines these rows would read differently: convert them with `data FILE --json`")


def _row(added: Sequence[str], example: Example, demo: str) -> Row:
    ours = example.problem.cells() | {"answer": example.full_answer or example.answer}
    new = {name: ours[name] for name in added if name in ours} | {"demo": demo}
    kept = {
        heading: cell
        for heading, cell in pickle.loads(example.row).items()
        if (name := column_name(heading)) not in new
        # The verdict on an earlier attempt would be taken for the demo's.
        and not (as_truth(cell) is not None and (MARK.fullmatch(name) or name == "cut_off"))
    }
    return json.loads(json.dumps(kept | new, default=str), parse_constant=lambda _: None)
