"""Runs `python -m MODULE` in a fork of one server, which has spent the seconds that imports take.

Forks share the server's hash seed, and whatever a library reads from the environment as it is imported.
They run no `atexit` function. A test of any of these needs a fresh process.
"""

import gc
import os
import runpy
import signal
import sys
from multiprocessing import forkserver, get_context
from unittest.mock import patch

import torch

PRELOADED = ["fest_fast.cli", "fest_fast.training.start", "fest_fast.evaluation.start", "peft", "pytest"]
PRELOADED += ["transformers.models.llama.modeling_llama", "torch.utils.tensorboard", "pandas"]
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(sys.path),
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def fork(module, arguments, environment, folder):
    """A started process, which appends its output to `stdout` and `stderr` in the folder."""
    # An import may start CUDA, which does not survive a fork.
    forkserver.set_forkserver_preload([] if torch.cuda.is_available() else PRELOADED)
    with patch.dict(os.environ, ENVIRONMENT, clear=True):
        forkserver.ensure_running()
    outputs = [folder / "stdout", folder / "stderr"]
    for path in outputs:
        path.touch()
    given = (module, list(map(str, arguments)), environment, outputs)
    process = get_context("forkserver").Process(target=_run, args=given)
    process.start()
    return process


def _run(module, arguments, environment, outputs):
    gc.set_threshold(50_000)
    gc.freeze()  # or a collection copies all of the server's pages
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    os.environ.update(environment)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)
