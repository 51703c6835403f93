"""How the runs' recipes differ. `out` always does, and is the run's name."""

from collections import defaultdict
from collections.abc import Sequence

from .runs import Run


def split_settings(runs: Sequence[Run]) -> tuple[list[str], dict[str, str]]:
    """The keys that differ, and the settings that all share."""
    recipes = [run.settings for run in runs if run.trained]
    keys = [key for key in dict.fromkeys(key for recipe in recipes for key in recipe) if key != "out"]
    differing = [key for key in keys if len({recipe.get(key) for recipe in recipes}) > 1]
    return differing, {key: recipes[0][key] for key in keys if key not in differing}


def seed_groups(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs that differ only in seed. An evaluation is a group by itself."""
    groups = defaultdict[object, list[Run]](list)
    for run in runs:
        recipe = frozenset(item for item in run.settings.items() if item[0] not in ("seed", "out"))
        groups[recipe if run.trained else run].append(run)
    return list(groups.values())
