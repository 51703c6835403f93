import json
from functools import cache

import pytest

from fest_fast.verifier import Verifier
from tests.data.families import save_family
from tests.trainer.conftest import tiny_folder  # noqa: F401


@pytest.fixture
def save(tmp_path):
    """Writes bytes, text, or a list of rows as JSON Lines, and returns the path."""

    def write(content, name="rows.jsonl"):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


@pytest.fixture(scope="session")
def verifier():
    with Verifier(workers=1) as opened:
        yield opened


@pytest.fixture(scope="session")
def family_folder(tmp_path_factory):
    """Gives a tiny model with a family's tokenizer."""
    return cache(lambda family: save_family(tmp_path_factory.mktemp(family), family))
