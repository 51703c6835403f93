"""Runs that differ only by seed. One run is a group of one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

from .runs import Run


@dataclass(frozen=True, eq=False)
class SeedGroup:
    name: str
    runs: list[Run]

    @property
    def number(self) -> int:
        return self.runs[0].number

    @property
    def trained(self) -> bool:
        return self.runs[0].trained

    def setting(self, key: str) -> str:
        return ", ".join(dict.fromkeys(run.settings.get(key, "not recorded") for run in self.runs))


def seed_groups(runs: Sequence[Run]) -> list[SeedGroup]:
    """A seed that is run again is no new evidence, so it begins another group, as an evaluation does."""
    found, repeats = defaultdict[object, list[Run]](list), Counter[object]()
    usual_rows = {run.experiment: run.rows for run in reversed(runs) if run.rows}
    for run in runs:
        experiment = run.experiment, run.rows or usual_rows.get(run.experiment)
        repeats[experiment, run.seed] += 1
        found[experiment, repeats[experiment, run.seed]].append(run)
    patterns = [_pattern([run.name for run in members]) for members in found.values()]
    groups = []
    for name, members in zip(patterns, found.values(), strict=True):
        if members[1:] and (name == "*" or patterns.count(name) > 1):
            name = f"{members[0].name} and {len(members) - 1} more"
        groups.append(SeedGroup(name, members))
    return groups


def split_settings(runs: Sequence[Run]) -> tuple[list[str], dict[str, str]]:
    """The keys that differ, and the settings that all share. `out` is the run's name."""
    recipes = [run.settings for run in runs if run.trained]
    keys = [key for key in dict.fromkeys(key for recipe in recipes for key in recipe) if key != "out"]
    differing = [key for key in keys if len({recipe.get(key) for recipe in recipes}) > 1]
    return differing, {key: recipes[0][key] for key in keys if key not in differing}


def _pattern(names: list[str]) -> str:
    """As in grpo/seed-*."""
    start = commonprefix(names)  # noqa: RUF071
    end = commonprefix([name.removeprefix(start)[::-1] for name in names])[::-1]  # noqa: RUF071
    return f"{start}*{end}" if names[1:] else start
