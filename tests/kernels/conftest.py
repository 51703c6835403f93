import pytest

from fest_kernels._triton import tiles

from .cases import DEVICE


@pytest.fixture(params=["torch", "triton"])
def backend(request):
    return request.param


@pytest.fixture
def gpu_tiles(monkeypatch):
    """Has the interpreter use the tiles that Hopper gets, not its own huge ones."""
    if DEVICE == "cpu":
        monkeypatch.setattr(tiles, "tile_for", lambda head, kind, tokens: tiles.gpu_tile(90, head, kind))
