"""Matrix products in 16-bit integers, which AVX2 multiplies twice as many of a cycle as floats.

Each row of either factor is scaled to the length `_NORM` and rounded. By the Cauchy–Schwarz inequality, no
sum of products can then overflow 32 bits. A row's rounding error is below that of bf16, and does not depend
on the other rows. The libraries offer only 8 bits, which on AVX2 are barely faster and far less exact.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from torch import Tensor

from evenvoice.lanes import LANES, Lanes, inlined, instruction, kernel, lanes_type, load, sigmoid, store

_NORM = 32_000
_TILE_ROWS = 6
"""Their sums take 12 of the 16 vector registers."""
_BLOCK_ROWS = 8 * _TILE_ROWS
"""So many rounded rows stay in the cache while the weights pass by."""
# x · sigmoid(x · polynomial(x²)) is within 4e-6 of GELU. The highest power comes first.
_GELU = (2.238322e-06, -6.116463e-05, -2.497108e-04, 7.293756e-02, 1.595656)

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_PAIRS, _SUMS = ir.VectorType(ir.IntType(16), 16), ir.VectorType(_I32, 8)


class Int16Product:
    """inputs @ weight.T + bias, and then GELU if asked for. Inputs and outputs are fp32."""

    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> None:
        self._outputs, self._gelu = len(weight), gelu
        columns, pairs = _rounded_up(len(weight), LANES), _rounded_up(weight.shape[1], 2) // 2
        rounded, self._scales = np.zeros((columns, 2 * pairs), np.int16), np.zeros(columns, np.float32)
        _round_rows(*_flat(weight.detach().contiguous()), 0, len(weight), rounded, self._scales)
        # A panel has 16 columns, and for each pair of inputs their weights side by side.
        panels = torch.from_numpy(rounded.view(np.int32)).unflatten(0, (-1, LANES)).mT
        self._panels, self._bias = panels.contiguous().numpy(), np.zeros(columns, np.float32)
        if bias is not None:
            self._bias[: len(bias)] = bias.detach().numpy()

    def __call__(self, inputs: Tensor) -> Tensor:
        """The rows may overlap in memory, as a convolution's do."""
        rows = inputs.reshape(-1, inputs.shape[-1])
        flat = _flat(rows if rows.stride(1) == 1 else rows.contiguous())
        outputs = torch.empty(_rounded_up(len(rows), _TILE_ROWS), len(self._bias))
        fill = partial(_multiply, *flat, self._panels, self._scales, self._bias, self._gelu, outputs.numpy())
        share = _rounded_up(-(-len(rows) // torch.get_num_threads()), _TILE_ROWS)
        own, *others = [(first, min(first + share, len(rows))) for first in range(0, len(rows), share)]
        with ThreadPoolExecutor(len(others) or 1) as threads:
            tasks = [threads.submit(fill, *span) for span in others]
            fill(*own)
        for task in tasks:
            task.result()
        return outputs[: len(rows), : self._outputs].unflatten(0, inputs.shape[:-1])


def _flat(rows: Tensor) -> tuple[np.ndarray, int, int]:
    """The memory of these rows, the step from one to the next, and their width."""
    step, width = rows.stride(0), rows.shape[1]
    return rows.as_strided([(len(rows) - 1) * step + width], [1]).numpy(), step, width


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _round_rows(
    values: np.ndarray, step: int, width: int, first: int, end: int, rounded: np.ndarray, scales: np.ndarray
) -> None:
    for at in range(end - first):
        row, target = values[(first + at) * step :], rounded[at]
        squares = np.float32(0)
        for column in range(width):
            squares += row[column] * row[column]
        # A NaN among the values reaches the outputs through this scale.
        scales[at] = np.sqrt(squares) / _NORM
        factor = np.float32(1 / scales[at] if scales[at] > 0 else 0)
        for column in range(width):
            target[column] = np.int32(np.rint(row[column] * factor))


def _emit_tile(builder: ir.IRBuilder, rows: ir.Value, panel: ir.Value, pairs: ir.Value) -> ir.Value:
    # It multiplies 16 pairs of 16-bit numbers, and adds neighbouring products.
    multiply = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_SUMS, [_PAIRS, _PAIRS]), "llvm.x86.avx2.pmadd.wd"
    )
    totals = [[cgutils.alloca_once_value(builder, _SUMS(None)) for _ in range(2)] for _ in range(_TILE_ROWS)]
    rows, panel = builder.bitcast(rows, _I32.as_pointer()), builder.bitcast(panel, _PAIRS.as_pointer())
    starts = [builder.gep(rows, [builder.mul(pairs, _I64(row))]) for row in range(_TILE_ROWS)]
    with cgutils.for_range(builder, pairs) as loop:
        both = builder.gep(panel, [builder.mul(loop.index, _I64(2))])
        weights = [builder.load(builder.gep(both, [_I64(half)]), align=4) for half in range(2)]
        for start, halves in zip(starts, totals, strict=True):
            pair = builder.insert_element(
                _SUMS(None), builder.load(builder.gep(start, [loop.index])), _I32(0)
            )
            spread = builder.bitcast(builder.shuffle_vector(pair, pair, _SUMS(None)), _PAIRS)
            for weight, total in zip(weights, halves, strict=True):
                builder.store(
                    builder.add(builder.load(total), builder.call(multiply, [spread, weight])), total
                )
    in_order, floats = ir.VectorType(_I32, LANES)(list(range(LANES))), ir.VectorType(ir.FloatType(), LANES)
    joined = (builder.shuffle_vector(*map(builder.load, halves), in_order) for halves in totals)
    return cgutils.pack_array(builder, [builder.sitofp(sums, floats) for sums in joined])


_tile = instruction(types.UniTuple(lanes_type, _TILE_ROWS), _emit_tile)


@inlined
def _gelu(value: Lanes) -> Lanes:
    square = value * value
    series = square * _GELU[0] + _GELU[1]
    for term in range(2, len(_GELU)):
        series = series * square + _GELU[term]
    return value * sigmoid(value * series)


@inlined
def _multiply_block(
    rounded: np.ndarray,
    row_scales: np.ndarray,
    panels: np.ndarray,
    scales: np.ndarray,
    bias: np.ndarray,
    gelu: bool,
    outputs: np.ndarray,
) -> None:
    for panel in range(len(panels)):
        column = panel * LANES
        for first in range(0, len(outputs), _TILE_ROWS):
            tile = _tile(rounded[first], panels[panel], panels.shape[1])
            for row in range(_TILE_ROWS):
                value = tile[row] * row_scales[first + row] * load(scales, column) + load(bias, column)
                store(outputs, (first + row) * len(bias) + column, _gelu(value) if gelu else value)


@kernel
def _multiply(
    values: np.ndarray,
    step: int,
    width: int,
    panels: np.ndarray,
    scales: np.ndarray,
    bias: np.ndarray,
    gelu: bool,
    outputs: np.ndarray,
    first: int,
    end: int,
) -> None:
    """Fill the rows from `first` to `end`, and any after them that complete a tile."""
    rounded = np.zeros((_BLOCK_ROWS, 2 * panels.shape[1]), np.int16)
    row_scales = np.zeros(_BLOCK_ROWS, np.float32)
    for start in range(first, end, _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, end)
        _round_rows(values, step, width, start, stop, rounded, row_scales)
        _multiply_block(rounded, row_scales, panels, scales, bias, gelu, outputs[start:stop])
