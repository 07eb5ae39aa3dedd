"""Scores 64 codes at once: a 16-byte table fits a vector register, and one shuffle looks up every code.

This is FAISS's fast scan. It is written here because FAISS's kernel cannot stop a query early.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

BLOCK = 64
LARGEST_TERM = 127
"""Two table values must add up within a byte."""

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_BYTES, _PAIRS, _TABLE = ir.VectorType(_I8, BLOCK), ir.VectorType(_I16, BLOCK // 2), ir.VectorType(_I8, 16)
_FLOATS = ir.VectorType(ir.FloatType(), BLOCK)
_SHUFFLES = {
    "+avx512bw": (64, "llvm.x86.avx512.pshuf.b.512"),
    "+avx2": (32, "llvm.x86.avx2.pshuf.b"),
    "+ssse3": (16, "llvm.x86.ssse3.pshuf.b.128"),
}


def _promising_rows(_typing, codes, lengths, next_codes, next_lengths, tables, slope, offset):  # type: ignore[no-untyped-def]
    """A bit for each row of a block whose table values sum to at least slope · length + offset.

    `codes` is the address of bytes × 64 rows, and `lengths` that of 16 bits a row. `tables` has 16 bytes for
    each half byte of a code. Nothing checks bounds. The next block's memory is fetched meanwhile.
    """
    return types.uint64(*[types.int64] * 4, tables, types.float32, types.float32), _generate


def _reader(number: types.Integer) -> Any:
    """A function that reads such a number at an address."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load(builder.inttoptr(values[0], context.get_value_type(number).as_pointer()))

    return intrinsic(lambda _typing, address: (number(types.int64), generate))


lowest_set_bit: Any = trailing_zeros
promising_rows: Any = intrinsic(_promising_rows)
byte_at, two_bytes_at = _reader(types.uint8), _reader(types.uint16)


def _generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    block, lengths, next_block, next_lengths, _, slope, offset = values
    table_array = context.make_array(signature.args[4])(context, builder, values[4])
    tables, planes = builder.ptrtoint(table_array.data, _I64), builder.udiv(table_array.nitems, _I64(32))
    features = context.codegen().magic_tuple()[2].split(",")

    def address(start: ir.Value, vector: ir.Type, *steps: ir.Value) -> ir.Value:
        pointer = builder.inttoptr(start, vector.as_pointer())
        for step in steps:
            pointer = builder.gep(pointer, [step])
        return pointer

    # Bytes are summed in pairs, as 16-bit numbers. The odd rows' sums are taken out again at the end.
    mixed, odd = (cgutils.alloca_once_value(builder, _PAIRS(None)) for _ in range(2))
    _prefetch(builder, address(next_lengths, _BYTES))
    _prefetch(builder, address(next_lengths, _BYTES, _I64(1)))
    with cgutils.for_range(builder, planes) as loop:
        plane = loop.index
        _prefetch(builder, address(next_block, _BYTES, plane))
        codes = builder.load(address(block, _BYTES, plane), align=1)
        halves = builder.lshr(codes, _BYTES([4] * BLOCK)), builder.and_(codes, _BYTES([15] * BLOCK))
        terms = []
        for at, half in enumerate(halves):
            table = builder.load(address(tables, _TABLE, plane, plane, _I64(at)), align=1)
            terms.append(_look_up(builder, features, table, half))
        pairs = builder.bitcast(builder.add(*terms), _PAIRS)
        builder.store(builder.add(builder.load(mixed), pairs), mixed)
        builder.store(builder.add(builder.load(odd), builder.lshr(pairs, _PAIRS([8] * 32))), odd)
    even = builder.sub(builder.load(mixed), builder.shl(builder.load(odd), _PAIRS([8] * 32)))
    sums = _pick(builder, [row // 2 + row % 2 * 32 for row in range(BLOCK)], even, builder.load(odd))
    row_lengths = builder.uitofp(builder.load(address(lengths, ir.VectorType(_I16, BLOCK)), align=2), _FLOATS)
    bars = builder.fadd(builder.fmul(row_lengths, _spread(builder, slope)), _spread(builder, offset))
    return builder.bitcast(builder.fcmp_ordered(">=", builder.uitofp(sums, _FLOATS), bars), _I64)


def _look_up(builder: ir.IRBuilder, features: list[str], table: ir.Value, places: ir.Value) -> ir.Value:
    width, name = next((_SHUFFLES[feature] for feature in _SHUFFLES if feature in features), (16, None))
    vector, parts = ir.VectorType(_I8, width), []
    for first in range(0, BLOCK, width):
        part = _pick(builder, list(range(first, first + width)), places)
        if name:
            shuffle = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(vector, [vector, vector]), name
            )
            found = builder.call(shuffle, [_pick(builder, [at % 16 for at in range(width)], table), part])
        else:
            found = vector(None)
            for at in map(_I32, range(width)):
                value = builder.extract_element(table, builder.extract_element(part, at))
                found = builder.insert_element(found, value, at)
        parts.append(found)
    while len(parts) > 1:
        both = list(range(2 * parts[0].type.count))
        parts = [_pick(builder, both, *parts[at : at + 2]) for at in range(0, len(parts), 2)]
    return parts[0]


def _pick(builder: ir.IRBuilder, places: list[int], *vectors: ir.Value) -> ir.Value:
    return builder.shuffle_vector(vectors[0], vectors[-1], ir.VectorType(_I32, len(places))(places))


def _spread(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return _pick(builder, [0] * BLOCK, builder.insert_element(_FLOATS(None), value, _I32(0)))


def _prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_I8.as_pointer(), _I32, _I32, _I32])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading, into_every_cache, as_data = _I32(0), _I32(3), _I32(1)
    builder.call(
        prefetch, [builder.bitcast(address, _I8.as_pointer()), for_reading, into_every_cache, as_data]
    )
