import shutil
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


@pytest.fixture
def in_the_workshop(workshop, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    monkeypatch.chdir(workshop.folder)


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, tiny_folder):
    """Gives the finished run of some flags. Tests share it, so they only read or copy it."""
    return cache(lambda flags="": Workshop(tmp_path_factory.mktemp("unbroken"), tiny_folder).train(flags))


@pytest.fixture
def one_step(workshop, unbroken):
    """The workshop's run, finished after one step. A copy is quicker than training."""
    return shutil.copytree(unbroken("--steps 1"), workshop.folder / "run")


@pytest.fixture
def on_the_hub(tmp_path, monkeypatch):
    """Gives the folder for a model of that name, in a cache of the test's own."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def folder(name):
        (refs := tmp_path / f"models--{name.replace('/', '--')}/refs").mkdir(parents=True)
        (refs / "main").write_text("0" * 40)
        return refs.parent / "snapshots" / ("0" * 40)

    return folder
