"""The `fest-fast` command. One module a subcommand: its docstring is its help.

Each has `add_arguments` and `run`, which imports what it needs, so that --help does not wait for torch.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from ..errors import InputError, reporting
from ..recipe.schema import SETTINGS
from ..recipe.suggestions import suggestion
from . import data, demos, evaluate, export, plan, report, train, verify

_COMMANDS = {
    "train": train,
    "plan": plan,
    "data": data,
    "demos": demos,
    "eval": evaluate,
    "export": export,
    "report": report,
    "verify": verify,
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(allow_abbrev=False, **keywords)  # or a misspelt key could pass for an option

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    return reporting(lambda: _dispatch(list(sys.argv[1:] if arguments is None else arguments)))


def _dispatch(arguments: list[str]) -> int:
    parser = _Parser(prog="fest-fast", description="Reinforcement learning with a few demonstrations.")
    parser.add_argument("--version", action="version", version=f"fest-fast {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    options, flags = parser.parse_known_args(arguments)
    _refuse_unknown(flags, commands.choices[options.command], takes_keys="flags" in options)
    options.flags = flags
    return _COMMANDS[options.command].run(options)


def _refuse_unknown(words: list[str], parser: _Parser, takes_keys: bool) -> None:
    """But for what may be a recipe's key, which the recipe's reader checks."""
    own = [option[2:] for option in parser._option_string_actions if option.startswith("--")]
    for name in (word[2:].partition("=")[0] for word in words if word.startswith("--")):
        may_be_a_key = takes_keys and ("." in name or name.replace("-", "_") in SETTINGS)
        if not may_be_a_key and (hint := suggestion(name, own)):
            parser.error(f"unrecognised arguments: --{name}{hint.replace('mean ', 'mean --')}")
    if words and not takes_keys:
        parser.error(f"unrecognised arguments: {' '.join(words)}")
