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

from fest_kernels import _gradients, _hot_columns
from fest_kernels._backend import Pass
from fest_kernels._grpo_loss import grpo_chunks
from fest_kernels._records import Head, Scores, Upstream
from fest_kernels._token_logprobs import backward_chunks, score_chunks
from fest_kernels._triton import tiles
from fest_kernels._triton.backend import TritonBackend

SHARED_MEMORY = {80: 166_912, 86: 101_376, 90: 232_448}  # bytes for one block
MATRIX_KERNELS = ("score_tiles", "recompute_gradient")


@dataclass(frozen=True)
class Build:
    name: str
    registers: int
    spilled: int  # bytes of stack and local memory
    shared: int
    instructions: frozenset[str]
    overlapped: bool  # Hopper's matrix instructions stay in flight across a step of the main loop

    @staticmethod
    def of(kernel: Any) -> "Build":
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            cubin.write(kernel.asm["cubin"])
            cubin.flush()
            usage = subprocess.check_output(
                [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True
            )
            code = subprocess.check_output(
                [triton.knobs.nvidia.nvdisasm.path, "-c", cubin.name], text=True, stderr=subprocess.DEVNULL
            )
        used = {name: int(count) for name, count in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
        instructions = frozenset(re.findall(r"\*/\s+(?:@!?\w+\s+)?([A-Z][A-Z0-9]+)", code))
        overlapped = "WARPGROUP.DEPBAR.LE gsb0, 0x1" in code
        spilled = used["STACK"] + used["LOCAL"]
        return Build(kernel.name, used["REG"], spilled, kernel.metadata.shared, instructions, overlapped)

    def faults(self, arch: int) -> list[str]:
        checks = {
            f"spills {self.spilled} bytes": self.spilled > 0,
            f"needs {self.shared} bytes of shared memory": self.shared > SHARED_MEMORY[arch],
            "has no HGMMA": arch == 90 and self.name in MATRIX_KERNELS and "HGMMA" not in self.instructions,
        }
        return [f"{self.name} {fault}" for fault, found in checks.items() if found]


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
        patch.object(_gradients, "multiply_into"),  # cuBLAS's part; torch 2.11 cannot run it on shapes alone
        patch.object(_hot_columns, "multiply_into"),
    ):
        yield compiled


def run_pass(kind: Pass, head: Head, tokens: int, limit: int | None = None) -> None:
    """One scheme on the Triton backend, with `head` on the meta device."""
    hidden = TritonBackend.readable(head.weight.new_empty((tokens, head.weight.shape[1])))
    inputs = (TritonBackend, head, hidden, hidden.new_empty(tokens, dtype=torch.int64))
    values = hidden.new_empty(tokens, dtype=torch.float32)
    wanted = (True, True, head.bias is not None)
    if kind is Pass.SCORE:
        score_chunks(*inputs, limit)
    elif kind is Pass.KEEP:
        grpo_chunks(*inputs, values, values, (0.2, 0.3, 1.0, 0.01), wanted, None, limit)
    else:
        backward_chunks(*inputs, Scores.empty(hidden), Upstream(values, values), wanted, limit)
