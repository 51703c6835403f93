"""What the commands that take a recipe share."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import Any

from ..errors import reporting
from ..recipe.files import read_flags, settings_table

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


def add_reward_flags(parser: ArgumentParser) -> None:
    for key, default, _, meaning in settings_table():
        if key.startswith("reward."):
            flags = dict.fromkeys([f"--{key}", f"--{key.replace('_', '-')}"])
            parser.add_argument(*flags, metavar="VALUE", help=f"{meaning} (default: {default})")


def reward_flags(options: Namespace) -> dict[str, Any]:
    given = {key: word for key, word in vars(options).items() if key.startswith("reward.")}
    return read_flags([f"--{key}={word}" for key, word in given.items() if word is not None])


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
