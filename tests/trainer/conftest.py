from functools import cache

import pytest

from tests.tiny import save_tiny

from .runs import Workshop


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"))


@pytest.fixture
def workshop(tmp_path, tiny_folder):
    return Workshop(tmp_path, tiny_folder)


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, tiny_folder):
    """Gives the finished run of some flags. Tests share it, so they only read or copy it."""
    return cache(lambda flags="": Workshop(tmp_path_factory.mktemp("unbroken"), tiny_folder).train(flags))
