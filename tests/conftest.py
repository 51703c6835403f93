import gc
import math
import os
import time
from pathlib import Path

import pytest
import torch

from tests.strict_patching import refuse_new_attributes

# Triton reads this as it is imported. Tests that compile for a GPU set it to 0 themselves.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


def pytest_addoption(parser):
    parser.addoption("--skip-after", type=float, default=math.inf, help="a time, in seconds since 1970")


def pytest_collection_finish():
    refuse_new_attributes(("fest_fast", "fest_kernels"))
    gc.set_threshold(50_000)
    gc.freeze()  # or each full collection walks all that was imported, for a fifth of a second


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its objects as leaked


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if time.time() > item.config.getoption("--skip-after"):
        pytest.skip("the part's time ran out: raise MINUTES, or run its tests as a part of their own")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data, which is not part of the project."""
    folder = os.environ.get("FEST_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FEST_SHARED does not name the folder of real data")
    return Path(folder)
