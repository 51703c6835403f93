"""The passes over the logits that `score_tiles` has kept: for their whole gradient, or its hot columns."""

import triton
import triton.language as tl

from .matrix_kernels import IMPOSSIBLE, INTERPRETED, LOG2_E, PER_TOKEN, logit_gradient

_VARYING = ["tokens", "logprobs", *PER_TOKEN]


@triton.jit
def _gradient_at(
    rows: tl.tensor,
    columns: tl.tensor,
    tiles: tl.tensor,
    kept: tl.tensor,
    tile_tops: tl.tensor,
    logprobs: tl.tensor,
    targets: tl.tensor,
    entropy: tl.tensor,
    top: tl.tensor,
    log_sum: tl.tensor,
    of_logprobs: tl.tensor,
    of_entropy: tl.tensor,
    tokens: tl.tensor,
    row_stride: tl.tensor,
    tile_stride: tl.tensor,
    softcap: tl.tensor | None,
    inverse_temperature: tl.tensor,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    """`tiles` has the tile of each column, or one for them all."""
    live = rows < tokens
    offsets = rows.to(tl.int64)[:, None] * row_stride + columns[None, :]
    shifted = tl.load(kept + offsets, live[:, None], other=0.0).to(tl.float32)
    shifted = tl.where(shifted < IMPOSSIBLE, IMPOSSIBLE, shifted)  # fp16 turned those into -inf

    to_log2 = inverse_temperature * LOG2_E
    tile_top = tl.load(tile_tops + tiles * tile_stride + rows[:, None], live[:, None], other=0.0)
    below_top = (tile_top - tl.load(top + rows, live, other=0.0)[:, None]) * to_log2
    log2_top_p = below_top - tl.load(log_sum + rows, live, other=0.0)[:, None] * LOG2_E
    at_target = columns[None, :] == tl.load(targets + rows, live, other=-1).to(tl.int32)[:, None]
    if softcap is not None:
        # The cap's slope matters at the target even far below the top, where 16 bits are coarse.
        exact = tl.load(logprobs + rows, live, other=0.0)[:, None] * LOG2_E - log2_top_p
        shifted = tl.where(at_target, exact, shifted)
    logits = shifted * (1 / to_log2) + tile_top
    return logit_gradient(
        shifted + log2_top_p, logits, at_target, rows, live, entropy, of_logprobs, of_entropy,
        softcap, inverse_temperature, DTYPE,
    )  # fmt: skip


@triton.jit(do_not_specialize=_VARYING)
def kept_to_gradient(
    out: tl.tensor,
    kept: tl.tensor,
    tile_tops: tl.tensor,
    logprobs: tl.tensor,
    targets: tl.tensor,
    entropy: tl.tensor,
    top: tl.tensor,
    log_sum: tl.tensor,
    of_logprobs: tl.tensor,
    of_entropy: tl.tensor,
    tokens: tl.tensor,
    row_stride: tl.tensor,
    tile_stride: tl.tensor,
    softcap: tl.tensor | None,
    inverse_temperature: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """In place: `out` is `kept`'s memory, retyped."""
    tile = tl.program_id(0)
    rows, columns = tl.program_id(1) * ROWS + tl.arange(0, ROWS), tile * COLUMNS + tl.arange(0, COLUMNS)
    gradient = _gradient_at(
        rows, columns, tile, kept, tile_tops, logprobs, targets, entropy, top, log_sum, of_logprobs,
        of_entropy, tokens, row_stride, tile_stride, softcap, inverse_temperature, out.dtype.element_ty,
    )  # fmt: skip
    tl.store(
        out + rows.to(tl.int64)[:, None] * row_stride + columns[None, :], gradient, (rows < tokens)[:, None]
    )


@triton.jit(do_not_specialize=_VARYING)
def profile_kept(
    out: tl.tensor,
    probe_places: tl.tensor,
    kept: tl.tensor,
    tile_tops: tl.tensor,
    logprobs: tl.tensor,
    targets: tl.tensor,
    entropy: tl.tensor,
    top: tl.tensor,
    log_sum: tl.tensor,
    of_logprobs: tl.tensor,
    of_entropy: tl.tensor,
    tokens: tl.tensor,
    row_stride: tl.tensor,
    tile_stride: tl.tensor,
    softcap: tl.tensor | None,
    inverse_temperature: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`out` gets the fields of `Profile`. A program walks down one tile's columns, so needs no atomics."""
    tile = tl.program_id(0)
    columns = tile * COLUMNS + tl.arange(0, COLUMNS)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    sums, sizes = squares, squares
    for first in range(0, tokens, ROWS):
        rows = first + tl.arange(0, ROWS)
        gradient = _gradient_at(
            rows, columns, tile, kept, tile_tops, logprobs, targets, entropy, top, log_sum, of_logprobs,
            of_entropy, tokens, row_stride, tile_stride, softcap, inverse_temperature, tl.float32,
        )  # fmt: skip
        squares += gradient * gradient
        sums += gradient
        sizes += tl.abs(gradient)
        place = tl.load(probe_places + rows, rows < tokens, other=-1)[:, None]
        tl.store(out + (3 + place) * row_stride + columns[None, :], gradient, place >= 0)
    tl.store(out + columns, tl.sum(squares, 0))
    tl.store(out + row_stride + columns, tl.sum(sums, 0))
    tl.store(out + 2 * row_stride + columns, tl.sum(sizes, 0))


@triton.jit(do_not_specialize=[*_VARYING, "vocab"])
def project_kept(
    along: tl.tensor,
    projection: tl.tensor,
    vocab: tl.tensor,
    kept: tl.tensor,
    tile_tops: tl.tensor,
    logprobs: tl.tensor,
    targets: tl.tensor,
    entropy: tl.tensor,
    top: tl.tensor,
    log_sum: tl.tensor,
    of_logprobs: tl.tensor,
    of_entropy: tl.tensor,
    tokens: tl.tensor,
    row_stride: tl.tensor,
    tile_stride: tl.tensor,
    softcap: tl.tensor | None,
    inverse_temperature: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
    VECTORS: tl.constexpr,
) -> None:
    """A program walks along some rows in one segment of the vocabulary, and has its own part of `along`."""
    segment, vectors = tl.program_id(0), tl.arange(0, VECTORS)
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    live, total = (rows < tokens)[:, None], tl.zeros((ROWS, VECTORS), tl.float32)
    length = tl.cdiv(vocab, tl.num_programs(0) * COLUMNS) * COLUMNS
    for first in range(segment * length, tl.minimum((segment + 1) * length, vocab), COLUMNS):
        columns = first // COLUMNS * COLUMNS + tl.arange(0, COLUMNS)
        gradient = _gradient_at(
            rows, columns, first // TILE, kept, tile_tops, logprobs, targets, entropy, top, log_sum,
            of_logprobs, of_entropy, tokens, row_stride, tile_stride, softcap, inverse_temperature,
            projection.dtype.element_ty,
        )  # fmt: skip
        weights = tl.load(projection + columns[:, None] * VECTORS + vectors, (columns < vocab)[:, None], 0.0)
        if INTERPRETED:
            gradient, weights = gradient.to(tl.float32), weights.to(tl.float32)
        if weights.dtype == tl.float32:
            total = tl.dot(gradient, weights, total, input_precision="tf32x3")
        else:
            total = tl.dot(gradient, weights, total)
    tl.store(along + (segment * tokens + rows[:, None]) * VECTORS + vectors, total, live)


@triton.jit(do_not_specialize=_VARYING)
def gather_kept(
    out: tl.tensor,
    hot: tl.tensor,
    count: tl.tensor,
    kept: tl.tensor,
    tile_tops: tl.tensor,
    logprobs: tl.tensor,
    targets: tl.tensor,
    entropy: tl.tensor,
    top: tl.tensor,
    log_sum: tl.tensor,
    of_logprobs: tl.tensor,
    of_entropy: tl.tensor,
    tokens: tl.tensor,
    row_stride: tl.tensor,
    tile_stride: tl.tensor,
    softcap: tl.tensor | None,
    inverse_temperature: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """`hot` ascends, so neighbours share their reads. In `project_kept` this would triple the loop."""
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    places = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    columns = tl.load(hot + places, places < count, other=0).to(tl.int32)
    gradient = _gradient_at(
        rows, columns, (columns // TILE)[None, :], kept, tile_tops, logprobs, targets, entropy, top, log_sum,
        of_logprobs, of_entropy, tokens, row_stride, tile_stride, softcap, inverse_temperature,
        out.dtype.element_ty,
    )  # fmt: skip
    present = (rows < tokens)[:, None] & (places < count)[None, :]
    tl.store(out + rows.to(tl.int64)[:, None] * count + places[None, :], gradient, present)
