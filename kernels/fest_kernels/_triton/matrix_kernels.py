"""The kernels that make logits: two persistent matrix products.

A tile of logits lives in registers. Tiles do not depend on each other, so they spread evenly over the GPU
at any T, need no atomics, and give a token the same bits wherever it sits in a batch.

Sizes and per-token pointers are not specialised on, so a new T never compiles anything.
"""

from typing import TypeAlias

import triton
import triton.language as tl

from .._records import IMPOSSIBLE_LOGIT

# The interpreter's bf16 products are wrong and its bf16 cast truncates, so both are done by hand there.
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
LOG2_E = tl.constexpr(1.4426950408889634)
LN_2 = tl.constexpr(0.6931471805599453)
IMPOSSIBLE = tl.constexpr(IMPOSSIBLE_LOGIT)

# Hopper gets descriptors from the host. Ampere gets (pointer, row stride): it emulates descriptors, and
# pipelines their loads only if they are made in the kernel, where the alignment is known.
Matrix: TypeAlias = tl.tensor_descriptor | tl.tuple

_SIZES = ["tokens", "vocab"]
PER_TOKEN = ["targets", "entropy", "top", "log_sum", "of_logprobs", "of_entropy"]


@triton.jit
def _tile_at(index: tl.tensor, row_tiles: tl.tensor, column_tiles: tl.tensor, GROUP: tl.constexpr) -> tuple:
    """Walks the vocabulary with GROUP row tiles at once: they stay in L2, and share each weight tile."""
    first = index // (GROUP * column_tiles) * GROUP
    height = tl.minimum(row_tiles - first, GROUP)
    within = index % (GROUP * column_tiles)
    return first + within % height, within // height


@triton.jit
def _descriptor(
    matrix: "Matrix", rows: tl.tensor, columns: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor_descriptor:
    if isinstance(matrix, tl.tuple):
        return tl.make_tensor_descriptor(matrix[0], [rows, columns], [matrix[1], 1], [ROWS, COLUMNS])
    else:
        return matrix


@triton.jit
def _columns(COLUMNS: tl.constexpr) -> tuple:
    """A tile's column numbers, as the sum of two parts.

    In a tensor core's layout a thread has just two values of the second, and the first is a constant in
    the code. Comparing whole numbers instead pins 64 registers, and the largest tile then spills.
    """
    columns = tl.arange(0, COLUMNS)[None, :]
    return columns & -8, columns & 7


@triton.jit
def _capped(logits: tl.tensor, cap: tl.tensor) -> tl.tensor:
    """cap * tanh(logits / cap). The hardware's tanh has only 11 good bits."""
    x = tl.abs(logits) * (1 / cap)
    square = x * x
    series = logits * (1 + square * (-1 / 3 + square * (2 / 15 - square * (17 / 315))))
    size = cap - 2 * cap / (tl.exp2(x * (2 * LOG2_E)) + 1)  # cancels near 0, where the series is exact
    return tl.where(x < 0.2, series, tl.where(logits < 0, -size, size))


@triton.jit
def _logits(
    hidden: tl.tensor_descriptor,
    weight: tl.tensor_descriptor,
    bias: tl.tensor | None,
    softcap: tl.tensor | None,
    first_row: tl.tensor,
    first_column: tl.tensor,
    vocab: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """One tile, before the temperature. Descriptors read zeros beyond an edge."""
    logits = tl.zeros((ROWS, COLUMNS), tl.float32)
    steps = tl.cdiv(width, DEPTH)
    tl.assume(steps > 0)  # or the epilogue is compiled twice
    for step in range(steps):
        left = hidden.load([first_row, step * DEPTH])
        right = weight.load([first_column, step * DEPTH])
        if INTERPRETED:
            left, right = left.to(tl.float32), right.to(tl.float32)
        if left.dtype == tl.float32:
            # Three tf32 products keep fp32's accuracy; Triton's default of one does not.
            logits = tl.dot(left, right.T, logits, input_precision="tf32x3")
        else:
            logits = tl.dot(left, right.T, logits)
    if bias is not None:
        columns = first_column + tl.arange(0, COLUMNS)
        logits += tl.load(bias + columns, columns < vocab, other=0.0)[None, :]
    if softcap is not None:
        logits = _capped(logits, softcap)
    return logits


@triton.jit
def _add_pairs(total: tl.tensor, moment: tl.tensor, other_total: tl.tensor, other_moment: tl.tensor) -> tuple:
    return total + other_total, moment + other_moment


@triton.jit
def _power_sums(shifted: tl.tensor) -> tuple:
    """sum(2^s) and sum(s * 2^s) of each row. Two reductions would hold 2^s between them, and spill."""
    powers = tl.exp2(shifted)
    if INTERPRETED:  # which would call `_add_pairs` for each element
        return tl.sum(powers, 1), tl.sum(powers * shifted, 1)
    else:
        return tl.reduce((powers, powers * shifted), 1, _add_pairs)


@triton.jit
def logit_gradient(
    log2_p: tl.tensor,
    logits: tl.tensor,
    at_target: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    entropy: tl.tensor,
    of_logprobs: tl.tensor,
    of_entropy: tl.tensor,
    softcap: tl.tensor | None,
    inverse_temperature: tl.tensor,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    """d log p / d logit = onehot - p, and d H / d logit = -p * (log p + H)."""
    by_logprob = tl.load(of_logprobs + rows, live, other=0.0) * inverse_temperature
    by_entropy = tl.load(of_entropy + rows, live, other=0.0) * inverse_temperature
    base = -by_logprob - by_entropy * tl.load(entropy + rows, live, other=0.0)
    gradient = tl.exp2(log2_p) * (base[:, None] - (by_entropy * LN_2)[:, None] * log2_p)
    gradient = tl.where(at_target, gradient + by_logprob[:, None], gradient)
    if softcap is not None:
        # 1 - tanh^2, factored so that it keeps its digits near the cap.
        size = tl.minimum(tl.abs(logits), softcap)
        gradient *= (softcap - size) * (softcap + size) * (1 / (softcap * softcap))
    if INTERPRETED and DTYPE == tl.bfloat16:  # noqa: SIM300
        bits = gradient.to(tl.uint32, bitcast=True)
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(tl.uint16).to(DTYPE, bitcast=True)
    else:
        return gradient.to(DTYPE)


@triton.jit(do_not_specialize=[*_SIZES, "bias", "targets", "target_logits"])
def score_tiles(
    hidden: "Matrix",
    weight: "Matrix",
    bias: tl.tensor | None,
    targets: tl.tensor,
    target_logits: tl.tensor,
    tile_tops: tl.tensor,
    tile_sums: tl.tensor,
    tile_moments: tl.tensor,
    kept: "Matrix | None",
    tokens: tl.tensor,
    vocab: tl.tensor,
    width: tl.tensor,
    tile_stride: tl.tensor,
    softcap: tl.tensor | None,
    inverse_temperature: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """Folds each row of each tile to its top logit, sum(2^s) and sum(s * 2^s), with s = log2(p / top's p).

    `kept` receives s. It is near 0 wherever p matters, so fp16 holds it far better than 16-bit logits would.
    """
    row_tiles, column_tiles = tl.cdiv(tokens, ROWS), tl.cdiv(vocab, COLUMNS)
    hidden = _descriptor(hidden, tokens, width, ROWS, DEPTH)
    weight = _descriptor(weight, vocab, width, COLUMNS, DEPTH)
    if kept is not None:
        kept = _descriptor(kept, tokens, column_tiles * COLUMNS, ROWS, COLUMNS)
    coarse, fine = _columns(COLUMNS)
    to_log2 = inverse_temperature * LOG2_E
    # Flattened, the next tile's loads run during this tile's softmax.
    for index in tl.range(tl.program_id(0), row_tiles * column_tiles, tl.num_programs(0), flatten=True):
        row_tile, column_tile = _tile_at(index, row_tiles, column_tiles, GROUP)
        first_row, first_column = row_tile * ROWS, column_tile * COLUMNS
        logits = _logits(
            hidden, weight, bias, softcap, first_row, first_column, vocab, width, ROWS, COLUMNS, DEPTH
        )
        rows = first_row + tl.arange(0, ROWS)
        live = rows < tokens
        target = tl.load(targets + rows, live, other=-1).to(tl.int32) - first_column

        # Only the last tile needs this, but under a branch ptxas waits after every matrix instruction.
        logits = tl.where(coarse < vocab - first_column - fine, logits, IMPOSSIBLE)
        top = tl.max(logits, 1)
        shifted = (logits - top[:, None]) * to_log2
        if kept is not None:
            kept.store([first_row, first_column], shifted.to(kept.dtype))
        chosen = tl.sum(tl.where(coarse == target[:, None] - fine, shifted, 0.0), 1)
        total, moment = _power_sums(shifted)

        slots = column_tile * tile_stride + rows
        tl.store(tile_tops + slots, top, live)
        tl.store(tile_sums + slots, total, live)
        tl.store(tile_moments + slots, moment, live)
        tl.store(target_logits + rows, top + chosen / to_log2, (target >= 0) & (target < COLUMNS))


@triton.jit(do_not_specialize=[*_SIZES, *PER_TOKEN, "bias"])
def recompute_gradient(
    hidden: "Matrix",
    weight: "Matrix",
    bias: tl.tensor | None,
    targets: tl.tensor,
    entropy: tl.tensor,
    top: tl.tensor,
    log_sum: tl.tensor,
    of_logprobs: tl.tensor,
    of_entropy: tl.tensor,
    out: "Matrix",
    tokens: tl.tensor,
    vocab: tl.tensor,
    width: tl.tensor,
    softcap: tl.tensor | None,
    inverse_temperature: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """Makes each tile of logits again, and stores only its gradient. Columns from V on are junk."""
    row_tiles, column_tiles = tl.cdiv(tokens, ROWS), tl.cdiv(vocab, COLUMNS)
    hidden = _descriptor(hidden, tokens, width, ROWS, DEPTH)
    weight = _descriptor(weight, vocab, width, COLUMNS, DEPTH)
    out = _descriptor(out, tokens, column_tiles * COLUMNS, ROWS, COLUMNS)
    coarse, fine = _columns(COLUMNS)
    for index in tl.range(tl.program_id(0), row_tiles * column_tiles, tl.num_programs(0), flatten=True):
        row_tile, column_tile = _tile_at(index, row_tiles, column_tiles, GROUP)
        first_row, first_column = row_tile * ROWS, column_tile * COLUMNS
        logits = _logits(
            hidden, weight, bias, softcap, first_row, first_column, vocab, width, ROWS, COLUMNS, DEPTH
        )
        rows = first_row + tl.arange(0, ROWS)
        live = rows < tokens

        shifted = logits - tl.load(top + rows, live, other=0.0)[:, None]
        log2_sum = tl.load(log_sum + rows, live, other=0.0) * LOG2_E
        log2_p = shifted * (inverse_temperature * LOG2_E) - log2_sum[:, None]
        target = tl.load(targets + rows, live, other=-1).to(tl.int32) - first_column
        at_target = coarse == target[:, None] - fine
        gradient = logit_gradient(
            log2_p, logits, at_target, rows, live, entropy, of_logprobs, of_entropy,
            softcap, inverse_temperature, out.dtype,
        )  # fmt: skip
        out.store([first_row, first_column], gradient)
