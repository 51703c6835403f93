"""What the commands that take a recipe share."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_origin

from ..errors import reporting
from ..recipe.files import read_flags, read_words, settings_table
from ..recipe.schema import Recipe

_MOST_NEEDED = (
    "model.path", "data.problems", "data.demos", "reward.function", "method", "steps", "out",
    "rollout.prompts", "rollout.group_size", "rollout.max_tokens", "optim.lr", "eval.files",
)  # fmt: skip


def add_recipe(parser: ArgumentParser) -> None:
    parser.add_argument(
        "recipe", help="a TOML file, a method's name, or one of ours, such as quickstart, paper or overnight"
    )
    entries = {
        key: f"  --{key} {default}\n      {meaning}: {kind}"
        for key, default, kind, meaning in settings_table()
    }
    sections = {"the settings that most runs need": [entries.pop(key) for key in _MOST_NEEDED]}
    for key, entry in entries.items():
        sections.setdefault(f"more, of [{key.split('.')[0]}]" if "." in key else "more", []).append(entry)
    parser.epilog = "Any key of the recipe can follow as a flag. Each is shown with its default." + "".join(
        "\n".join([f"\n\n{title}:", *listed]) for title, listed in sections.items()
    )
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.set_defaults(flags=[])


def add_settings(parser: ArgumentParser, keys: Iterable[str] = (), short: Mapping[str, str] = {}) -> None:
    """A flag for each of a recipe's `keys`, and for the keys that have `short` names."""
    table, kinds = {key: about for key, *about in settings_table()}, Recipe().types()
    for name, key in ({key: key for key in keys} | dict(short)).items():
        flags = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        words, (default, _, meaning) = "+" if get_origin(kinds[key]) is tuple else 1, table[key]
        about = f"{meaning} (default: {default})"
        parser.add_argument(*flags, dest=key, nargs=words, metavar="VALUE", help=about)


def given_settings(options: Namespace) -> dict[str, Any]:
    """Those of `add_settings`, over any others that follow as flags."""
    words = {key: x for key, x in vars(options).items() if "." in key and x}
    return read_flags(options.flags) | read_words(words)


def on_every_rank(command: Callable[..., object], read_arguments: Callable[[], dict[str, object]]) -> int:
    """A failure is reported once, and before the ranks part, since torchrun kills the rest when one exits."""
    from ..distributed.ranks import Ranks

    def run() -> int:
        with ranks.failing_together():
            arguments = read_arguments()
        command(**arguments)
        return 0

    with Ranks.joined() as ranks:
        return reporting(run, is_quiet=lambda: ranks.leaving_together and not ranks.first)
