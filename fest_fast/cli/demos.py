"""Ask a teacher for worked solutions, and write the right ones to a file for data.demos."""

from argparse import ArgumentParser, Namespace

from ..api import EVAL_FLAGS
from .common import add_settings, given_settings


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="problems with their answers, as for data.problems")
    add("--teacher", required=True, metavar="MODEL|URL", help="a model, or an OpenAI-compatible server")
    add("--count", required=True, type=int, help="the demos wanted, each of another problem")
    add("--out", default="demos.jsonl", help="the same command resumes it (default: demos.jsonl)")
    add("--unsolved-by", metavar="MODEL", help="the student: ask only what it fails in all of --samples")
    add("--tries", type=int, default=4, help="of the teacher, at each problem (default: 4)")
    add("--max-attempts", type=int, help="of the teacher, in all (default: 10 for each demo)")
    add("--teacher-name", metavar="NAME", help="which of a server's models, if it has several")
    add("--key-env", metavar="VARIABLE", help="the one that holds a server's key (default: none is sent)")
    add("--concurrency", type=int, help="requests to a server at once (default: 8)")
    add_settings(parser, short=EVAL_FLAGS)
    parser.epilog = "Recipe keys can follow as flags, such as --model.path STUDENT --reward.function NAME."
    parser.set_defaults(flags=[])


def run(options: Namespace) -> int:
    from ..demos.start import make_demos

    make_demos(options, given_settings(options))
    return 0
