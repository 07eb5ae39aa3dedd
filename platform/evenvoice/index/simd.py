"""Scores a block of 64 codes at once: a 16-byte table fits a register, and one shuffle looks up every code.

This is FAISS's fast scan. It is written here because FAISS's kernel cannot stop a query or a block early.
A plane is one byte of each of a block's codes. Blocks are given by their addresses.
"""

from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.cpython.unsafe.numbers import trailing_zeros

from evenvoice.codes.intrinsics import I8, I16, I32, I64, Vector, item, operation, picked, spread

BLOCK = 64
LARGEST_TERM = 127
"""Two table values must add up within a byte."""

_HALF = BLOCK // 2
_BYTES, _PAIRS, _TABLE = ir.VectorType(I8, BLOCK), ir.VectorType(I16, _HALF), ir.VectorType(I8, 16)
_SHORTS, _FLOATS = ir.VectorType(I16, BLOCK), ir.VectorType(ir.FloatType(), BLOCK)
_SUMS = Vector(_SHORTS)
"""Bytes are summed in pairs, as 16-bit numbers: the first half. The second has the odd rows' sums alone."""
_EIGHT = _PAIRS([8] * _HALF)
_SHUFFLES = {
    "+avx512bw": (64, "llvm.x86.avx512.pshuf.b.512"),
    "+avx2": (32, "llvm.x86.avx2.pshuf.b"),
    "+ssse3": (16, "llvm.x86.ssse3.pshuf.b.128"),
}

lowest_set_bit: Any = trailing_zeros


@operation(types.uint8, types.int64)
def byte_at(builder: IRBuilder, address: Value) -> Value:
    return _read(builder, address, I8)


@operation(types.uint16, types.int64)
def two_bytes_at(builder: IRBuilder, address: Value) -> Value:
    return _read(builder, address, I16)


@operation(types.void, types.int64)
def prefetch(builder: IRBuilder, address: Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading, into_every_cache, as_data = I32(0), I32(3), I32(1)
    pointer = builder.inttoptr(address, I8.as_pointer())
    builder.call(function, [pointer, for_reading, into_every_cache, as_data])


@operation(_SUMS)
def no_sums(_builder: IRBuilder) -> Value:
    return _SHORTS(None)


@operation(_SUMS, _SUMS, types.int64, None, types.int64)
def add_plane(builder: IRBuilder, sums: Value, plane: Value, tables: Value, first: Value) -> Value:
    """Add each row's values from two tables of 16 bytes, one for each half of its byte."""
    codes, terms = _read(builder, plane, _BYTES), []
    halves = builder.lshr(codes, _BYTES([4] * BLOCK)), builder.and_(codes, _BYTES([15] * BLOCK))
    for number, half in enumerate(halves):
        table = builder.load(item(builder, tables, builder.add(first, I64(16 * number)), _TABLE), align=1)
        terms.append(_look_up(builder, table, half))
    pairs = builder.bitcast(builder.add(*terms), _PAIRS)
    return builder.add(sums, picked(builder, range(BLOCK), pairs, builder.lshr(pairs, _EIGHT)))


@operation(types.boolean, _SUMS, types.uint16)
def any_reaches(builder: IRBuilder, sums: Value, bar: Value) -> Value:
    even, odd = _even_and_odd(builder, sums)
    higher = builder.select(builder.icmp_unsigned(">", even, odd), even, odd)
    reaching = builder.icmp_unsigned(">=", higher, spread(builder, bar, _HALF))
    return builder.icmp_unsigned("!=", builder.bitcast(reaching, I32), I32(0))


@operation(types.uint64, _SUMS, types.int64, types.float32, types.float32)
def promising_rows(builder: IRBuilder, sums: Value, lengths: Value, slope: Value, offset: Value) -> Value:
    """A bit for each row whose sum is at least slope · length + offset. A length has 16 bits."""
    in_order = (row // 2 + row % 2 * _HALF for row in range(BLOCK))
    sums = builder.uitofp(picked(builder, in_order, *_even_and_odd(builder, sums)), _FLOATS)
    lengths = builder.uitofp(_read(builder, lengths, _SHORTS), _FLOATS)
    bars = builder.fadd(builder.fmul(lengths, spread(builder, slope, BLOCK)), spread(builder, offset, BLOCK))
    return builder.bitcast(builder.fcmp_ordered(">=", sums, bars), I64)


@operation(types.void, None, types.int64, _SUMS, types.uint16)
def store_levels(builder: IRBuilder, levels: Value, first: Value, sums: Value, factor: Value) -> None:
    """A byte for each row: its sum · factor / 256, which must fit."""
    even, odd = (builder.mul(half, spread(builder, factor, _HALF)) for half in _even_and_odd(builder, sums))
    pairs = builder.or_(builder.lshr(even, _EIGHT), builder.shl(builder.lshr(odd, _EIGHT), _EIGHT))
    builder.store(pairs, item(builder, levels, first, _PAIRS), align=1)


@operation(types.uint64, None, types.int64, types.uint8, types.uint8)
def levels_between(builder: IRBuilder, levels: Value, first: Value, lowest: Value, highest: Value) -> Value:
    """A bit for each of 64 bytes that lies in this range, ends included."""
    above = builder.sub(
        builder.load(item(builder, levels, first, _BYTES), align=1), spread(builder, lowest, BLOCK)
    )
    width = spread(builder, builder.sub(highest, lowest), BLOCK)
    return builder.bitcast(builder.icmp_unsigned("<=", above, width), I64)


def _read(builder: IRBuilder, address: Value, kind: ir.Type) -> Value:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _even_and_odd(builder: IRBuilder, sums: Value) -> tuple[Value, Value]:
    mixed, odd = picked(builder, range(_HALF), sums), picked(builder, range(_HALF, BLOCK), sums)
    return builder.sub(mixed, builder.shl(odd, _EIGHT)), odd


def _look_up(builder: IRBuilder, table: Value, places: Value) -> Value:
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    width, name = next((_SHUFFLES[feature] for feature in _SHUFFLES if feature in features), (16, None))
    vector, parts = ir.VectorType(I8, width), []
    for first in range(0, BLOCK, width):
        part = picked(builder, range(first, first + width), places)
        if name:
            shuffle = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(vector, [vector, vector]), name
            )
            found = builder.call(shuffle, [picked(builder, (at % 16 for at in range(width)), table), part])
        else:
            found = vector(None)
            for at in map(I32, range(width)):
                value = builder.extract_element(table, builder.extract_element(part, at))
                found = builder.insert_element(found, value, at)
        parts.append(found)
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [picked(builder, both, *parts[at : at + 2]) for at in range(0, len(parts), 2)]
    return parts[0]
