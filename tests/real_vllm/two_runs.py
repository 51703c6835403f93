"""Calls `fest_fast.train` for each folder, with the real vLLM: two_runs.py RECIPE OUT..."""

import gc
import logging
import os
import random
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import fest_fast
from fest_fast.methods import Method

from .command import LLM


def process_state():
    """What a program that calls us would be surprised to find changed."""
    seeds = (random.getstate(), np.random.get_state()[1].tolist())
    return torch.get_num_threads(), torch.get_default_dtype(), torch.get_default_device(), seeds


def after_step(*_):
    assert torch.get_num_threads() == 2
    assert torch._C._accelerator_getAllocatorSettings() == "expandable_segments:True"


recipe, *folders = sys.argv[1:]
del os.environ["OMP_NUM_THREADS"]  # vLLM would leave that alone
torch.set_num_threads(2)
log = Path(folders[0]).with_name(f"log-{os.environ.get('RANK')}")
logging.getLogger(__name__).addHandler(logging.FileHandler(log, "w"))
Method.after_step, before = after_step, process_state()
for out in folders:
    fest_fast.train(recipe, {"out": out, "steps": 2, "rollout.engine": "vllm"})
    assert not dist.is_initialized() and process_state() == before
    gc.collect()
    assert not any(type(each) is LLM for each in gc.get_objects())
    logging.getLogger(__name__).warning(out)
assert log.read_text().split() == folders
