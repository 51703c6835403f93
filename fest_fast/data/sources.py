"""What a data source's name means."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..own_code import Named
from ..recipe.schema import Sources

BUILTIN, DATASET = "builtin:", "hf:"
_OWNER_AND_NAME = re.compile(r"(\w[\w.-]*)/([\w.-]+)([:@].*)?")
_EXTENSIONS = re.compile(r"(\.[a-z]\w*)?\.gz$|\.[a-z]\w*$", re.IGNORECASE)


class DatasetName(NamedTuple):
    """hf:PATH:CONFIG@SPLIT. The path is a name on the hub, or a folder."""

    path: str
    config: str
    split: str

    @classmethod
    def parse(cls, name: str) -> "DatasetName":
        rest, _, split = name.removeprefix(DATASET).partition("@")
        path, _, config = rest.partition(":")
        return cls(path, config, split)

    def __str__(self) -> str:
        return DATASET + self.path + (self.config and f":{self.config}") + (self.split and f"@{self.split}")


def locate(name: str) -> str:
    """The name as a run records it: one that means the same from any folder."""
    if isinstance(name, Named) or name.startswith(BUILTIN):
        return name
    if not name.startswith(DATASET) and not _can_only_be_a_dataset(name):
        return _absolute(name)
    dataset = DatasetName.parse(name)
    if dataset.path.startswith((".", "~")) or os.path.isdir(dataset.path):
        dataset = dataset._replace(path=_absolute(dataset.path))
    return str(dataset)


def locate_all(sources: Sources) -> Sources:
    return locate(sources) if isinstance(sources, str) else tuple(map(locate, sources))


def locate_template(name: str) -> str:
    return name if name in ("chat", "none") else _absolute(name)


def each_source(sources: Sequence[str]) -> list[str]:
    """With a glob's matches in the order of their names. A file that is named twice counts once."""
    found = []
    for name in [sources] if isinstance(sources, str) else sources:
        path = locate(name)
        if not (os.path.isabs(path) and glob.has_magic(name)) or os.path.lexists(path):
            found.append(name)
        elif matches := sorted(filter(os.path.isfile, glob.glob(os.path.expanduser(name), recursive=True))):
            found += matches
        else:
            raise InputError(f"{name}: there is no such file, and as a glob it matches none")
    return list(dict.fromkeys(found))


def may_be_gone(sources: Sources) -> bool:
    """Whether none of them is here to be read. Only trying tells that of a dataset on the hub."""
    names = [sources] if isinstance(sources, str) else sources
    return not any(
        isinstance(name, Named) or os.path.lexists(name) or glob.glob(name, recursive=True) for name in names
    )


def source_name(path: str | Path) -> str:
    """A short name for a benchmark: the file's without its extensions, or the dataset's."""
    if isinstance(path, Named):
        return str(path)
    name = locate(str(path))
    if name.startswith(DATASET):
        return Path(DatasetName.parse(name).path).name
    file = Path(name.removeprefix(BUILTIN)).name
    return _EXTENSIONS.sub("", file) or file


def _can_only_be_a_dataset(name: str) -> bool:
    """With an extension, or under a folder that is here, a mistyped path never waits for the hub."""
    found = _OWNER_AND_NAME.fullmatch(name)
    return found is not None and not os.path.lexists(found[1]) and not _EXTENSIONS.search(found[2])


def _absolute(path: str) -> str:
    return str(Path(os.path.expanduser(path)).absolute())
