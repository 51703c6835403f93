"""vLLM expects a process of its own. These keep what it changes there from the trainer and its caller."""

import logging
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def prepare_environment() -> None:
    """vLLM reads these as it is imported."""
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # weights are handed over by reference
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("TRITON_PRINT_AUTOTUNING", "0")  # it would turn this on for every kernel
    if not any(name.startswith("VLLM_LOGGING_") for name in os.environ):
        os.environ.setdefault("VLLM_CONFIGURE_LOGGING", "0")  # that closes the program's own log files
        logging.getLogger("vllm").setLevel(logging.ERROR)


@contextmanager
def keeping_random_state(device: torch.device) -> Iterator[None]:
    """vLLM seeds every generator with 0, on every rank."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """vLLM goes down to one, and compiles for that. The trainer's copies on the host need the rest."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
