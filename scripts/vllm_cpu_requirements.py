"""Prints what the installed vLLM needs in order to run on a CPU: its requirements less the GPU's."""

import re
from importlib.metadata import requires

GPU_ONLY = re.compile(
    "torch|PyNvVideoCodec|flashinfer|apache-tvm|tilelang|nvidia-|nvtx|fastsafetensors|instanttensor|quack|"
    "tokenspeed|humming"
)

for requirement in requires("vllm") or []:
    if not GPU_ONLY.match(requirement) and "extra ==" not in requirement:
        print(requirement)
