"""The `fest-fast` command. One module a subcommand: its docstring is its help.

Each has `add_arguments` and `run`, which imports what it needs, so that --help does not wait for torch.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from ..errors import InputError, reporting
from . import data, evaluate, export, plan, report, train, verify

_COMMANDS = {
    "train": train,
    "plan": plan,
    "data": data,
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
    if flags and "flags" not in options:
        parser.error(f"unrecognised arguments: {' '.join(flags)}")
    options.flags = flags
    return _COMMANDS[options.command].run(options)
