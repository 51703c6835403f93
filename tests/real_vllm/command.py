"""The `fest-fast` command with the real vLLM, on a CPU too. FAULT names one that a test wants."""

import os
import sys

import torch

if not torch.cuda.is_available():
    if any(argument.startswith("--rollout.speculation") for argument in sys.argv):
        from . import interpreter  # noqa: F401
    from . import vllm_on_cpu  # noqa: F401

    # isort: split
    from . import as_on_a_gpu  # noqa: F401

from vllm import LLM

from fest_fast.cli import main
from fest_fast.model.weights import Weights

real_rpc, for_engine, loads = LLM.collective_rpc, Weights.for_engine, []


def load_only_once(llm, method, **keywords):
    loads.append(method)
    return real_rpc(llm, method, **keywords) if len(loads) == 1 or method == "wake_up" else [[]]


if (fault := os.environ.get("FAULT", "")) == "stale":
    LLM.collective_rpc = load_only_once
elif fault:  # the name of a weight that vLLM never gets
    Weights.for_engine = lambda weights: (each for each in for_engine(weights) if each[0] != fault)
if __name__ == "__main__":
    sys.exit(main())
