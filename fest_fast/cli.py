"""The `fest-fast` command."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .errors import InputError, RunError

_RECIPE_HELP = "a TOML file, or one of ours by name: quickstart, fest-grpo, fest-dpo, grpo"
_FLAGS_HELP = "Any key of the recipe can follow as a flag, such as --steps 20 --optim.lr 2e-5."


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(allow_abbrev=False, **keywords)  # or a misspelt key could pass for an option

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    return _reporting(lambda: _dispatch(list(sys.argv[1:] if arguments is None else arguments)))


def _dispatch(arguments: list[str]) -> int:
    parser = _Parser(prog="fest-fast", description="Reinforcement learning with a few demonstrations.")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="run or resume training", epilog=_FLAGS_HELP)
    train.add_argument("recipe", help=_RECIPE_HELP)
    train.set_defaults(run=_train)

    plan = commands.add_parser("plan", help="say whether a recipe fits, and its work", epilog=_FLAGS_HELP)
    plan.add_argument("recipe", help=_RECIPE_HELP)
    plan.add_argument(
        "--device", help="gh200, h100 or h200 (default: the GPU here, measured too, or else gh200)"
    )
    plan.add_argument("--gpus", type=int, default=1, help="how many of them")
    plan.add_argument("--mean-tokens", type=int, help="a response's mean length (default: 30%% of the limit)")
    plan.set_defaults(run=_plan)

    verify = commands.add_parser("verify", help='grade rows of "response" and "answer", onto stdout')
    verify.add_argument("file", help="JSON Lines")
    verify.add_argument("--reward.function", dest="function", default="math", help="as in a recipe")
    verify.set_defaults(run=_verify)

    options, flags = parser.parse_known_args(arguments)
    options.flags = flags
    if flags and "recipe" not in options:
        parser.error(f"unrecognised arguments: {' '.join(flags)}")
    return options.run(options)


# Commands import what they need as they start, so that --help does not wait for torch.
def _train(options: argparse.Namespace) -> int:
    from .ranks import Ranks
    from .recipe_file import load_recipe

    def run() -> int:
        with ranks.failing_together():
            recipe = load_recipe(options.recipe, options.flags)
        from .launch import train

        train(recipe, ranks)
        return 0

    with Ranks() as ranks:
        return _reporting(run)


def _plan(options: argparse.Namespace) -> int:
    from .plan.report import print_plan
    from .recipe_file import load_recipe

    print_plan(load_recipe(options.recipe, options.flags), options.device, options.gpus, options.mean_tokens)
    return 0


def _verify(options: argparse.Namespace) -> int:
    from .verifier._command import verify_file

    verify_file(options.file, options.function)
    return 0


def _reporting(command: Callable[[], int]) -> int:
    try:
        return command()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, RunError, OSError) as error:
        print(f"fest-fast: {error}", file=sys.stderr, flush=True)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("fest-fast: interrupted", file=sys.stderr)
        return 130
