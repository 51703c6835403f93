import json

import pytest

from fest_fast.recipe.schema import Recipe, RewardSettings
from fest_fast.verifier import Verifier
from fest_fast.verifier.grader import Grader, resolve_grading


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
def grader():
    with Grader(resolve_grading(Recipe(reward=RewardSettings(workers=1))).reward) as opened:
        yield opened
