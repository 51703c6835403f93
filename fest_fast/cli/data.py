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
from ..recipe.files import checked
from ..recipe.schema import Recipe
from ..recipe.values import from_words
from ..terminal import printable
from ..tools import load_tools
from ..verifier.grader import Grader, resolve_grading
from .common import add_reward_flags, reward_flags
from .data_report import measure, report

_KEYS = (
    "data.problem_column",
    "data.answer_column",
    "data.demo_column",
    "data.problem_format",
    "data.clean_answers",
    "data.skip_answers",
    "data.system_prompt",
    "data.keep_system_messages",
    "data.template",
    "data.template_options",
    "data.date",
    "rollout.stop",
    "rollout.tools",
    "rollout.environment",
    "data.max_prompt_tokens",
    "rollout.max_tokens",
)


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
    defaults = Recipe().values()
    for key in _KEYS:
        flags, default = dict.fromkeys([f"--{key}", f"--{key.replace('_', '-')}"]), defaults[key]
        words = "+" if isinstance(default, tuple) else 1
        parser.add_argument(*flags, nargs=words, metavar="VALUE", help="as in a recipe")
    add_reward_flags(parser)


def run(options: Namespace) -> int:
    recipe = _recipe(options)
    with ExitStack() as stack:
        grader = cache(lambda: stack.enter_context(Grader(recipe.reward)))  # most files never need one
        with_rows = ":" in recipe.reward.function and grader().reads_rows
        read = partial(read_for, recipe, with_rows=with_rows)
        reading = joined([read(path) for path in each_source(options.file)])
        require_named({", ".join(options.file): reading}, recipe.data, ["problem", "answer", "demo"])
        evaluations = {name: read(name).examples for name in each_source(options.eval)}
        measured = measure(reading, recipe, _codec(recipe) if options.model else None, grader)
        if options.json:
            for example in measured.examples:
                demo = example.demo.turns.messages() if isinstance(example.demo, Transcript) else example.demo
                print(json.dumps(example.problem.cells() | {"answer": example.answer, "demo": demo}))
            print(*map(printable, measured.counts), sep="\n", file=sys.stderr)
            return 0
        if isinstance(sys.stdout, io.TextIOWrapper):  # for a terminal that is not UTF-8
            sys.stdout.reconfigure(errors="backslashreplace")
        for line in report(reading, measured, evaluations, grader):
            print(printable(line), flush=True)
    return 0


def _recipe(options: Namespace) -> Recipe:
    kinds = Recipe().types()
    words = {key: from_words(each, kinds[key]) for key in _KEYS if (each := getattr(options, key))}
    given = checked(words, "the command line")
    given["model.path"] = os.path.expanduser(options.model or "")
    return resolve_grading(Recipe().changed(given | reward_flags(options)))


def _codec(recipe: Recipe) -> Codec:
    from ..model.loading import load_config, quiet_transformers
    from ..run.base import open_codec

    with quiet_transformers():
        config = load_config(recipe.model, to_train=False)
        return open_codec(recipe.model.path, config, recipe, tools=load_tools(recipe.rollout.tools))
