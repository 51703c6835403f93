"""Launches the Triton kernels on one chunk of tokens."""

import warnings
from typing import Any

import torch
import triton
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from .._backend import MIB, Backend, Pass
from .._chunks import round_up
from .._records import Head, Profile, Scores, Upstream
from . import tiles
from .kept_kernels import gather_kept, kept_to_gradient, profile_kept, project_kept
from .matrix_kernels import INTERPRETED, recompute_gradient, score_tiles
from .token_kernels import clip_ratios, merge_tiles, sum_sequences

# Triton specialises a kernel on addresses and strides that 16 divides: ours always are.
_ALIGNMENT = 16
_TOKEN_BLOCK = 1024
_SEGMENTS = 2 if INTERPRETED else 32  # of the vocabulary, so that a short chunk too fills the GPU

if INTERPRETED:  # numpy remarks on the overflows in a tile's padding, which nothing reads
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton.runtime.interpreter")


def check_device(device: torch.device) -> None:
    if device.type == "cpu" and not (INTERPRETED and triton.knobs.runtime.interpret):
        raise RuntimeError(
            'backend="triton" runs on CPU tensors only in Triton\'s interpreter: '
            'set TRITON_INTERPRET=1 before Python starts, or use backend="torch"'
        )
    if tiles.gpu_of(device).arch < 80:
        raise RuntimeError('backend="triton" needs an Ampere GPU or a later one: use backend="torch"')


class TritonBackend(Backend):
    default_workspace = 1280 * MIB
    most_rows = 4096  # enough to hide the traffic to the fp32 weight gradient
    most_rows_if_hot, vectors = 4096, 32

    def __init__(
        self, head: Head, tokens: int, kind: Pass, workspace_bytes: int | None, longest_sequence: int = 0
    ) -> None:
        self._gpu = tiles.gpu_of(head.weight.device)
        self._tiles = {each: tiles.tile_for(head, each, tokens) for each in Pass if kind in (each, Pass.KEEP)}
        vocab, widths = len(head.weight), [tile.columns for tile in self._tiles.values()]
        self._summaries = 0 if kind is Pass.RECOMPUTE else 3 * triton.cdiv(vocab, min(widths))
        self._padded_vocab = 0 if kind is Pass.SCORE else round_up(vocab, max(widths))
        super().__init__(head, tokens, kind, workspace_bytes, longest_sequence)

    def _footprint(self) -> tuple[int, int]:
        summaries = 4 * self._summaries
        return _ALIGNMENT * summaries, summaries + self.head.weight.element_size() * self._padded_vocab

    def _hot_bytes(self, columns: int) -> int:
        return columns * self.head.weight.element_size() + 4 * self.vectors * (_SEGMENTS + 1)

    def _allocate(self) -> None:
        weight = self.head.weight
        self._tile_stride = round_up(self.rows, _ALIGNMENT)
        shape = (3, self._summaries // 3, self._tile_stride)
        self._tile_summaries = weight.new_empty(shape, dtype=torch.float32).unbind()
        self._gradient = weight.new_empty((self.rows, self._padded_vocab))
        self._kept = self._gradient.view(torch.float16) if weight.dtype == torch.bfloat16 else self._gradient

    def score(self, hidden: Tensor, targets: Tensor, out: Scores, kind: Pass) -> None:
        tokens, tile = len(hidden), self._tiles[kind]
        kept = self._as_tiles(self._kept[:tokens], *tile[:2]) if kind is Pass.KEEP else None
        self._multiply(
            score_tiles,
            hidden,
            tile,
            targets,
            out.logprobs,
            *self._tile_summaries,
            kept,
            tile_stride=self._tile_stride,
        )
        rows = tile.rows if INTERPRETED else 32
        merge_tiles[(triton.cdiv(tokens, rows),)](
            *self._tile_summaries,
            targets,
            *out,
            tokens,
            triton.cdiv(len(self.head.weight), tile.columns),
            self._tile_stride,
            1 / self.head.temperature,
            ROWS=rows,
            TILES=32,
        )

    def logit_gradient(
        self, hidden: Tensor, targets: Tensor, scores: Scores, upstream: Upstream, kind: Pass
    ) -> Tensor:
        tokens, tile = len(hidden), self._tiles[kind]
        vocab = len(self.head.weight)
        if kind is Pass.RECOMPUTE:
            per_token = (targets, scores.entropy, scores.top, scores.log_sum, *upstream)
            out = self._as_tiles(self._gradient[:tokens], *tile[:2])
            self._multiply(recompute_gradient, hidden, tile, *per_token, out)
        else:
            rows = tile.rows if INTERPRETED else 4096 // tile.columns
            kept_to_gradient[(triton.cdiv(vocab, tile.columns), triton.cdiv(tokens, rows))](
                self._gradient, *self._of_kept(targets, scores, upstream), ROWS=rows, COLUMNS=tile.columns
            )
        return self._gradient[:tokens, :vocab]

    def profile(self, targets: Tensor, scores: Scores, upstream: Upstream, probed: Tensor) -> Profile:
        tile, vocab = self._tiles[Pass.KEEP], len(self.head.weight)
        out = scores.top.new_empty((3 + len(probed), self._padded_vocab))
        places = torch.arange(len(probed), dtype=torch.int32, device=probed.device)
        places = places.new_full((len(targets),), -1).scatter_(0, probed, places)  # of each row, in `out`
        profile_kept[(triton.cdiv(vocab, tile.columns),)](
            out, places, *self._of_kept(targets, scores, upstream),
            ROWS=tile.rows if INTERPRETED else 2048 // tile.columns, COLUMNS=tile.columns,
        )  # fmt: skip
        return Profile(out[0, :vocab], out[1, :vocab], out[2, :vocab], out[3:, :vocab])

    def split(
        self, targets: Tensor, scores: Scores, upstream: Upstream, hot: Tensor, projection: Tensor
    ) -> tuple[Tensor, Tensor]:
        tokens, tile, weight = len(targets), self._tiles[Pass.KEEP], self.head.weight
        of_hot = weight.new_empty((tokens, len(hot)))
        along = projection.new_empty((_SEGMENTS, tokens, self.vectors))
        of_kept = self._of_kept(targets, scores, upstream)
        rows, columns = tile[:2] if INTERPRETED else (8, 128)
        gather_kept[(triton.cdiv(len(hot), columns), triton.cdiv(tokens, rows))](
            of_hot, hot, len(hot), *of_kept, ROWS=rows, COLUMNS=columns, TILE=tile.columns
        )
        rows, columns = tile[:2] if INTERPRETED else (64, 128 // weight.element_size())
        project_kept[(_SEGMENTS, triton.cdiv(tokens, rows))](
            along, projection.to(weight.dtype), len(weight), *of_kept,
            ROWS=rows, COLUMNS=columns, TILE=tile.columns, VECTORS=self.vectors, num_warps=8,
        )  # fmt: skip
        return of_hot, along.sum(0)

    @staticmethod
    def clip(
        logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, lowest: float, highest: float
    ) -> tuple[Tensor, Tensor]:
        surrogate, slope = torch.empty_like(logprobs), torch.empty_like(logprobs)
        clip_ratios[(triton.cdiv(len(logprobs), _TOKEN_BLOCK),)](
            logprobs, old_logprobs, advantages, surrogate, slope, len(logprobs), lowest, highest, _TOKEN_BLOCK
        )
        return surrogate, slope

    @staticmethod
    def sequence_sums(values: Tensor, cu_seqlens: Tensor) -> Tensor:
        out = values.new_zeros(len(cu_seqlens) - 1)
        if len(values):
            sum_sequences[(len(out),)](values, cu_seqlens, out, _TOKEN_BLOCK)
        return out

    @staticmethod
    def readable(matrix: Tensor) -> Tensor:
        """Rows must be unbroken and aligned. A copy's rows are padded with zeros, which are read."""
        count, width = matrix.shape
        aligned = all(size % _ALIGNMENT == 0 for size in (matrix.data_ptr(), matrix.stride(0), width))
        if aligned and matrix.stride(1) == 1 and matrix.stride(0) >= width:
            return matrix
        return matrix.new_zeros((count, round_up(width, _ALIGNMENT)))[:, :width].copy_(matrix)

    def _of_kept(self, targets: Tensor, scores: Scores, upstream: Upstream) -> tuple[Any, ...]:
        """The arguments that every pass over the kept logits takes."""
        per_token = scores.logprobs, targets, scores.entropy, scores.top, scores.log_sum, *upstream
        sizes = len(targets), self._padded_vocab, self._tile_stride
        return (
            self._kept,
            self._tile_summaries[0],
            *per_token,
            *sizes,
            self.head.softcap,
            1 / self.head.temperature,
        )

    def _as_tiles(self, matrix: Tensor, rows: int, columns: int) -> TensorDescriptor | tuple[Tensor, int]:
        if self._gpu.arch < 90:
            return matrix, matrix.stride(0)
        return TensorDescriptor.from_tensor(matrix, [rows, columns])

    def _multiply(
        self, kernel: Any, hidden: Tensor, tile: tiles.Tile, *arguments: Any, **keywords: Any
    ) -> None:
        weight, bias, softcap, temperature, _ = self.head
        count = triton.cdiv(len(hidden), tile.rows) * triton.cdiv(len(weight), tile.columns)
        kernel[(min(count, tile.programs * self._gpu.multiprocessors),)](
            self._as_tiles(hidden, tile.rows, tile.depth),
            self._as_tiles(weight, tile.columns, tile.depth),
            bias,
            *arguments,
            tokens=len(hidden),
            vocab=weight.shape[0],
            width=round_up(weight.shape[1], _ALIGNMENT),
            softcap=softcap,
            inverse_temperature=1 / temperature,
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            DEPTH=tile.depth,
            GROUP=tile.group,
            num_warps=tile.warps,
            num_stages=tile.stages,
            enable_fp_fusion=True,  # off by default from Triton 3.10
            **keywords,
        )
