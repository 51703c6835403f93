"""Score a model on benchmarks: avg@k and pass@k."""

from argparse import ArgumentParser, Namespace

from ..api import EVAL_FLAGS, evaluate
from .common import add_settings, given_settings, on_every_rank


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a hub name, a model's folder, a run's folder, or a checkpoint in it")
    parser.add_argument("files", nargs="+", help="each is a benchmark, unless its rows name their own")
    parser.add_argument("--out", help="the folder for responses and results (default: under evals/)")
    add_settings(parser, short=EVAL_FLAGS)
    parser.epilog = "Recipe keys can follow as flags, such as --data.system_prompt TEXT --seed 1."
    parser.set_defaults(flags=[])


def run(options: Namespace) -> int:
    given = {"model": options.model, "files": options.files, "out": options.out}
    return on_every_rank(evaluate, lambda: given | {"flags": given_settings(options)})
