"""Runs the kernels' real launchers with no GPU: tensors have shapes only, and a launch just compiles."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from fest_kernels import _schemes
from fest_kernels._backend import Pass
from fest_kernels._records import Head, Scores, Upstream
from fest_kernels._triton import tiles
from fest_kernels._triton.backend import TritonBackend

SHARED_MEMORY = {80: 166_912, 86: 101_376, 90: 232_448}  # bytes for one block


@dataclass(frozen=True)
class Build:
    name: str
    registers: int
    spilled: int  # bytes of stack and local memory
    shared: int
    instructions: frozenset[str]

    @staticmethod
    def of(kernel: Any) -> "Build":
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            cubin.write(kernel.asm["cubin"])
            cubin.flush()
            usage = subprocess.check_output(
                [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True
            )
            code = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "-c", cubin.name], text=True)
        used = {name: int(count) for name, count in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
        instructions = frozenset(re.findall(r"\*/\s+(?:@!?\w+\s+)?([A-Z][A-Z0-9]+)", code))
        return Build(
            kernel.name, used["REG"], used["STACK"] + used["LOCAL"], kernel.metadata.shared, instructions
        )


@contextmanager
def compiling_for(arch: int) -> Iterator[list[Any]]:
    """Yields a list that gains each kernel as it is first launched."""
    compiled: list[Any] = []
    launch = JITFunction.run

    def compile_only(kernel: Any, *arguments: Any, warmup: bool, **keywords: Any) -> None:
        result = launch(kernel, *arguments, warmup=True, **keywords)
        if all(result is not earlier for earlier in compiled):
            compiled.append(result)

    driver = SimpleNamespace(
        get_current_device=lambda: f"absent sm_{arch}",  # Triton keeps a cache for each device
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
    )
    with (
        patch.object(triton.runtime.driver, "_active", driver),
        patch.object(JITFunction, "run", compile_only),
        patch.object(tiles, "gpu_of", lambda device: tiles.Gpu(arch, multiprocessors=132)),
    ):
        yield compiled


def run_pass(kind: Pass, head: Head, tokens: int, limit: int | None = None) -> None:
    """One scheme on the Triton backend, with `head` on the meta device."""
    hidden = head.weight.new_empty((tokens, head.weight.shape[1]))
    inputs = (TritonBackend, head, hidden, hidden.new_empty(tokens, dtype=torch.int64))
    values = hidden.new_empty(tokens, dtype=torch.float32)
    wanted = (True, True, head.bias is not None)
    if kind is Pass.SCORE:
        _schemes.score(*inputs, limit)
    elif kind is Pass.KEEP:
        _schemes.grpo(*inputs, values, values, _schemes.Objective(0.2, 0.3, 1.0, 0.01), wanted, limit)
    else:
        _schemes.backward(*inputs, Scores.empty(hidden), Upstream(values, values), wanted, limit)
