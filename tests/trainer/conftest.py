import json

import pytest

from tests.tiny import save_tiny

from .runs import Workshop


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"))


@pytest.fixture
def workshop(tmp_path, tiny_folder):
    """Ten problems of uneven length, each with a demo, and a small recipe for them."""
    rows = [
        {"problem": "say " * (1 + n % 3) + str(n), "answer": str(n), "demo": f"{n}" + " so" * (n % 5)}
        for n in range(10)
    ]
    (tmp_path / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Workshop(tmp_path, tiny_folder)
