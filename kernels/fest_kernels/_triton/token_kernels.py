"""The kernels that work on a few numbers a token."""

import triton
import triton.language as tl

from .matrix_kernels import IMPOSSIBLE, LN_2, LOG2_E


@triton.jit(do_not_specialize=["targets", "logprobs", "entropy", "top", "log_sum", "tokens", "tiles"])
def merge_tiles(
    tile_tops: tl.tensor,
    tile_sums: tl.tensor,
    tile_moments: tl.tensor,
    targets: tl.tensor,
    logprobs: tl.tensor,
    entropy: tl.tensor,
    top: tl.tensor,
    log_sum: tl.tensor,
    tokens: tl.tensor,
    tiles: tl.tensor,
    tile_stride: tl.tensor,
    inverse_temperature: tl.tensor,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    """The online softmax over a row's tiles. `logprobs` arrives holding the targets' logits."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    live = rows < tokens
    to_log2 = inverse_temperature * LOG2_E
    best = tl.full((ROWS,), IMPOSSIBLE, tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    moment = tl.zeros((ROWS,), tl.float32)
    for first in range(0, tiles, TILES):
        tile = first + tl.arange(0, TILES)
        slots = tile[:, None] * tile_stride + rows[None, :]
        present = (tile < tiles)[:, None] & live[None, :]
        tops = tl.load(tile_tops + slots, present, other=IMPOSSIBLE)
        sums = tl.load(tile_sums + slots, present, other=0.0)
        moments = tl.load(tile_moments + slots, present, other=0.0)

        # Moving a top by d multiplies the sum by 2^d, and adds d to every s in the moment.
        new_best = tl.maximum(best, tl.max(tops, 0))
        moved, each_moved = (best - new_best) * to_log2, (tops - new_best[None, :]) * to_log2
        total, sums = total * tl.exp2(moved), sums * tl.exp2(each_moved)
        moment = moment * tl.exp2(moved) + moved * total
        moment += tl.sum(moments * tl.exp2(each_moved) + each_moved * sums, 0)
        total += tl.sum(sums, 0)
        best = new_best

    total = tl.where(live, total, 1.0)
    log_total = tl.log(total)
    counted = tl.load(targets + rows, live, other=-1) >= 0
    chosen = tl.load(logprobs + rows, counted, other=0.0)
    tl.debug_barrier()  # several warps read each of those values before one overwrites it
    tl.store(logprobs + rows, tl.where(counted, (chosen - best) * inverse_temperature - log_total, 0.0), live)
    tl.store(entropy + rows, tl.where(counted, log_total - moment / total * LN_2, 0.0), live)
    tl.store(top + rows, best, live)
    tl.store(log_sum + rows, log_total, live)


@triton.jit(do_not_specialize=["logprobs", "old_logprobs", "advantages", "tokens"])
def clip_ratios(
    logprobs: tl.tensor,
    old_logprobs: tl.tensor,
    advantages: tl.tensor,
    surrogate: tl.tensor,
    slope: tl.tensor,
    tokens: tl.tensor,
    lowest: tl.tensor,
    highest: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = rows < tokens
    advantage = tl.load(advantages + rows, live, other=0.0)
    moved = tl.load(logprobs + rows, live, other=0.0) - tl.load(old_logprobs + rows, live, other=0.0)
    ratio = tl.exp(tl.where(advantage == 0, 0.0, moved))
    capped, floored = (advantage > 0) & (ratio > highest), (advantage < 0) & (ratio < lowest)
    value = tl.where(capped, highest, tl.where(floored, lowest, ratio)) * advantage
    tl.store(surrogate + rows, value, live)
    tl.store(slope + rows, tl.where(capped | floored, 0.0, value), live)


@triton.jit(do_not_specialize=["values", "cu_seqlens"])
def sum_sequences(values: tl.tensor, cu_seqlens: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr) -> None:
    """One program a sequence, so the order of additions depends on that sequence alone."""
    sequence = tl.program_id(0)
    start, end = tl.load(cu_seqlens + sequence), tl.load(cu_seqlens + sequence + 1)
    lanes = tl.zeros((BLOCK,), tl.float32)
    for first in range(start, end, BLOCK):
        rows = first + tl.arange(0, BLOCK)
        lanes += tl.load(values + rows, rows < end, other=0.0)
    tl.store(out + sequence, tl.sum(lanes, 0))
