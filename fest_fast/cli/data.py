"""Show what is read from a data file."""

import io
import json
import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from functools import cache, partial

from ..data.conversations import Transcript
from ..data.examples import joined, read_for, require_named
from ..data.sources import each_source
from ..data.tokens import Codec
from ..recipe.schema import REWARD_KEYS, SETTINGS, Recipe
from ..terminal import printable
from ..tools import load_tools
from ..verifier.grader import Grader, resolve_grading
from .common import add_settings, given_settings
from .data_report import measure, overlap, report

_NOT_READ = ("data.problems", "data.weights", "data.demos", "data.shots")
_KEYS = [key for key in SETTINGS if key.startswith("data.") and key not in _NOT_READ]
_KEYS += ["rollout.stop", "rollout.tools", "rollout.environment", "rollout.max_tokens", *REWARD_KEYS]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="+", help="parquet, JSON Lines, JSON, CSV or TSV; a glob; hf:OWNER/NAME:CONFIG@SPLIT"
    )
    parser.add_argument("--model", help="tokenise as for this model, and leave out what is too long")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help='print each "problem", "answer" and "demo"')
    output.add_argument(
        "--eval", nargs="+", action="extend", default=[], metavar="FILE", help="count the overlap with these"
    )
    add_settings(parser, _KEYS)


def run(options: Namespace) -> int:
    given = given_settings(options) | {"model.path": os.path.expanduser(options.model or "")}
    recipe = resolve_grading(Recipe().changed(given))
    with ExitStack() as stack:
        grader = cache(lambda: stack.enter_context(Grader(recipe.reward)))  # most files never need one
        with_rows = ":" in recipe.reward.function and grader().reads_rows
        read = partial(read_for, recipe, with_rows=with_rows)
        reading = joined(files := [read(path) for path in each_source(options.file)])
        require_named({", ".join(options.file): reading}, recipe.data, ["problem", "answer", "demo"])
        overlaps = {name: overlap(files, read(name).examples) for name in each_source(options.eval)}
        measured = measure(reading, recipe, _codec(recipe) if options.model else None, grader)
        if options.json:
            for example in measured.examples:
                demo = example.demo.turns.messages() if isinstance(example.demo, Transcript) else example.demo
                answer = example.full_answer or example.answer  # so that it is graded alike when read back
                print(json.dumps(example.problem.cells() | {"answer": answer, "demo": demo}))
            print(*map(printable, measured.counts), sep="\n", file=sys.stderr)
            return 0
        if isinstance(sys.stdout, io.TextIOWrapper):  # for a terminal that is not UTF-8
            sys.stdout.reconfigure(errors="backslashreplace")
        for line in report(reading, measured, overlaps, grader):
            print(printable(line), flush=True)
    return 0


def _codec(recipe: Recipe) -> Codec:
    from ..model.loading import load_config, quiet_transformers
    from ..run.base import open_codec

    with quiet_transformers():
        config = load_config(recipe.model, to_train=False)
        return open_codec(recipe.model.path, config, recipe, tools=load_tools(recipe.rollout.tools))
