"""Builds every kernel that a GPU can be asked to run, through the real launchers."""

import pytest
import torch

from bench.dry_run import MATRIX_KERNELS, Build, compiling_for, run_pass
from bench.sweep import build_faults
from fest_kernels._backend import Pass
from fest_kernels._records import Head, Upstream
from fest_kernels._sequence_loss import sequence_chunks
from fest_kernels._triton.backend import TritonBackend
from fest_kernels._triton.matrix_kernels import INTERPRETED
from fest_kernels._triton.tiles import Tile

from .cases import DTYPES

pytestmark = pytest.mark.compile


@pytest.fixture(autouse=True)
def needs_the_compiler():
    assert not INTERPRETED, "run these with TRITON_INTERPRET=0, as `make test-compile` does"


def launch_everything(
    tokens=8192, width=1536, vocab=151_936, dtype=torch.bfloat16, bias=False, softcap=None, limit=None
):
    weight = TritonBackend.readable(torch.empty(vocab, width, dtype=dtype, device="meta"))
    head = Head(weight, torch.empty(vocab, device="meta") if bias else None, softcap, 1.0)
    for kind in Pass:
        run_pass(kind, head, tokens, limit)
    run_pass(Pass.KEEP, head._replace(grad_vocab=0.1), tokens, limit and 70 * limit)
    boundaries = torch.empty(3, dtype=torch.int64, device="meta")
    TritonBackend.sequence_sums(torch.empty(tokens, device="meta"), boundaries)


def launch_sequences(bounds):
    hidden, weight = (
        torch.empty(rows, 1536, dtype=torch.bfloat16, device="meta") for rows in (bounds[-1], 151_936)
    )
    inputs = Head(weight, None, None, 1.0), hidden, hidden.new_empty(len(hidden), dtype=torch.int64), bounds
    sequence_chunks(TritonBackend, *inputs, lambda scores, _: Upstream(*scores[:2]), [True] * 3, None, None)


@pytest.mark.parametrize("arch", [90, 80])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("bias", [False, True], ids=["", "bias"])
@pytest.mark.parametrize("softcap", [None, 30.0], ids=["", "softcap"])
def test_every_configuration_builds_well(arch, dtype, bias, softcap):
    with compiling_for(arch) as kernels:
        launch_everything(dtype=dtype, bias=bias, softcap=softcap)
    builds = [Build.of(kernel) for kernel in kernels]
    assert len(builds) == 10
    assert [fault for build in builds for fault in build.faults(arch)] == []
    for build in builds:
        if build.name in MATRIX_KERNELS:
            assert ("UTMALDG" if arch == 90 else "LDGSTS") in build.instructions  # loads run ahead
            assert build.overlapped or arch != 90 or dtype == torch.float32


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_tiles_for_gpus_outside_the_table_fit_the_smallest_ampere(dtype):
    with compiling_for(86) as kernels:
        launch_everything(dtype=dtype)
    assert [fault for kernel in kernels for fault in Build.of(kernel).faults(86)] == []


@pytest.mark.parametrize("arch", [90, 80])
def test_no_length_shape_or_limit_compiles_anything_new(arch):
    with compiling_for(arch) as kernels:
        launch_everything()
        first = len(kernels)
        for tokens in (1, 2, 15, 16, 129, 4097, 32_768):
            launch_everything(tokens)
        launch_everything(50, limit=1_200_000)
        launch_everything(width=3584, vocab=152_064)
        launch_everything(7, width=1, vocab=1)
        launch_sequences([0, 1, 18, 8210, 8211, 12_436])
    assert len(kernels) == first


def test_the_sweep_passes_over_tiles_that_spill_or_do_not_fit():
    assert "spills" in build_faults(Tile(128, 256, 64, warps=4, stages=3), Pass.SCORE, 90)[0]
    assert "shared memory" in build_faults(Tile(128, 256, 64, warps=8, stages=5), Pass.SCORE, 90)[0]
