"""Attention within each clip, a tile of scores at a time."""

import math

import triton
import triton.language as tl
from torch import Tensor

from evenvoice.emotion.kernels.cuda.programs import launch_by_clip, product, this_clip

_SCALE = tl.constexpr(8**-0.5)
_LOG2_E = tl.constexpr(math.log2(math.e))
# A tile's frames. These were the fastest of eight shapes on an H100.
_OUTER, _INNER, _WARPS = tl.constexpr(128), tl.constexpr(32), 4


@triton.jit
def _head_tile(array: tl.tensor, frames: tl.tensor, end: tl.tensor, stride: tl.tensor) -> tl.tuple:
    """Addresses and mask of this program's head. A product needs 16 units, so the other head's read as 0."""
    units = tl.arange(0, 16)[None, :]
    return array + frames[:, None] * stride + units, (frames[:, None] < end) & (
        units // 8 == tl.program_id(2)
    )


@triton.jit
def _load_head(array: tl.tensor, frames: tl.tensor, end: tl.tensor, stride: tl.tensor) -> tl.tensor:
    at, mask = _head_tile(array, frames, end, stride)
    return tl.load(at, mask, 0.0)


@triton.jit
def _store_head(
    array: tl.tensor, frames: tl.tensor, end: tl.tensor, stride: tl.tensor, tile: tl.tensor
) -> None:
    at, mask = _head_tile(array, frames, end, stride)
    tl.store(at, tile, mask)


@triton.jit(do_not_specialize=["rows"])
def _attention(
    qkv: tl.tensor,
    offsets: tl.tensor,
    mixed: tl.tensor,
    log_totals: tl.tensor,
    rows: tl.tensor,
    exact: tl.constexpr,
) -> None:
    first, end, _ = this_clip(offsets, rows)
    for row in range(first, end, _OUTER):
        frames = row + tl.arange(0, _OUTER)
        queries = _load_head(qkv, frames, end, 48) * (_SCALE * _LOG2_E)
        top, total = tl.full([_OUTER], -1e30, tl.float32), tl.zeros([_OUTER], tl.float32)
        values = tl.zeros([_OUTER, 16], tl.float32)
        for other in range(first, end, _INNER):
            keys = other + tl.arange(0, _INNER)
            scores = product(queries, tl.trans(_load_head(qkv + 16, keys, end, 48)), exact)
            scores = tl.where(keys[None, :] < end, scores, -1e30)
            new_top = tl.maximum(top, tl.max(scores, 1))
            weights, fade = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
            values = values * fade[:, None] + product(weights, _load_head(qkv + 32, keys, end, 48), exact)
            top, total = new_top, total * fade + tl.sum(weights, 1)
        _store_head(mixed, frames, end, 16, values / total[:, None])
        tl.store(log_totals + frames * 2 + tl.program_id(2), top + tl.log2(total), frames < end)


@triton.jit(do_not_specialize=["rows"])
def _attention_backward(
    qkv: tl.tensor,
    offsets: tl.tensor,
    log_totals: tl.tensor,
    mixed: tl.tensor,
    d_mixed: tl.tensor,
    shifts: tl.tensor,
    d_qkv: tl.tensor,
    rows: tl.tensor,
    exact: tl.constexpr,
) -> None:
    first, end, _ = this_clip(offsets, rows)
    # The softmax's gradient subtracts this from each of a query's scores.
    for row in range(first, end, _OUTER):
        frames = row + tl.arange(0, _OUTER)
        products = _load_head(mixed, frames, end, 16) * _load_head(d_mixed, frames, end, 16)
        tl.store(shifts + frames * 2 + tl.program_id(2), tl.sum(products, 1), frames < end)
    tl.debug_barrier()
    for row in range(first, end, _OUTER):
        frames = row + tl.arange(0, _OUTER)
        keys, values = _load_head(qkv + 16, frames, end, 48), _load_head(qkv + 32, frames, end, 48)
        d_keys, d_values = tl.zeros([_OUTER, 16], tl.float32), tl.zeros([_OUTER, 16], tl.float32)
        for other in range(first, end, _INNER):
            asking = other + tl.arange(0, _INNER)
            queries, d_outputs = _load_head(qkv, asking, end, 48), _load_head(d_mixed, asking, end, 16)
            log_total = tl.load(log_totals + asking * 2 + tl.program_id(2), asking < end, 0.0)
            shift = tl.load(shifts + asking * 2 + tl.program_id(2), asking < end, 0.0)
            weights = tl.exp2(
                product(keys, tl.trans(queries * (_SCALE * _LOG2_E)), exact) - log_total[None, :]
            )
            weights = tl.where(frames[:, None] < end, weights, 0.0)
            d_scores = weights * (product(values, tl.trans(d_outputs), exact) - shift[None, :]) * _SCALE
            d_keys += product(d_scores, queries, exact)
            d_values += product(weights, d_outputs, exact)
            # One thread alone adds to each of these, so the sum's order is fixed.
            at, mask = _head_tile(d_qkv, asking, end, 48)
            tl.atomic_add(at, product(tl.trans(d_scores), keys, exact), mask, sem="relaxed")
        _store_head(d_qkv + 16, frames, end, 48, d_keys)
        _store_head(d_qkv + 32, frames, end, 48, d_values)


def attention(*tensors: Tensor, exact: bool) -> None:
    launch_by_clip(_attention, tensors[0], tensors[1], *tensors, heads=2, exact=exact, num_warps=_WARPS)


def attention_backward(*tensors: Tensor, exact: bool) -> None:
    launch_by_clip(
        _attention_backward, tensors[0], tensors[1], *tensors, heads=2, exact=exact, num_warps=_WARPS
    )
