"""Sixteen floats as one value in compiled code: one for each word of a stage."""

from collections.abc import Callable

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils

from evenvoice.codes.intrinsics import I8, I32, I64, Vector, item, operation, picked, spread

WORDS = 16

_FLOATS, _INTEGERS, _BYTES = (ir.VectorType(kind, WORDS) for kind in (ir.FloatType(), I32, I8))
_LANES = Vector(_FLOATS)


@operation(_LANES, None, types.int64)
def load(builder: IRBuilder, array: Value, first: Value) -> Value:
    return builder.load(item(builder, array, first, _FLOATS), align=4)


@operation(types.void, None, types.int64, _LANES)
def store(builder: IRBuilder, array: Value, first: Value, lanes: Value) -> None:
    builder.store(lanes, item(builder, array, first, _FLOATS), align=4)


@operation(types.void, None, types.int64, _LANES)
def store_as_bytes(builder: IRBuilder, array: Value, first: Value, lanes: Value) -> None:
    """Fractions are dropped."""
    whole = builder.trunc(builder.fptosi(lanes, _INTEGERS), _BYTES)
    builder.store(whole, item(builder, array, first, _BYTES), align=1)


@operation(_LANES, types.float32)
def repeated(builder: IRBuilder, number: Value) -> Value:
    return spread(builder, number, WORDS)


@operation(_LANES, _LANES, _LANES)
def plus(builder: IRBuilder, first: Value, second: Value) -> Value:
    return builder.fadd(first, second)


@operation(_LANES, _LANES, _LANES)
def times(builder: IRBuilder, first: Value, second: Value) -> Value:
    return builder.fmul(first, second)


@operation(types.float32, _LANES)
def total(builder: IRBuilder, lanes: Value) -> Value:
    return _reduced(builder, lanes, builder.fadd)


@operation(types.float32, _LANES)
def least(builder: IRBuilder, lanes: Value) -> Value:
    return _reduced(builder, lanes, lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@operation(types.float32, _LANES)
def greatest(builder: IRBuilder, lanes: Value) -> Value:
    return _reduced(builder, lanes, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@operation(types.int64, _LANES, types.float32)
def place_of(builder: IRBuilder, lanes: Value, number: Value) -> Value:
    """The first lane that holds the number, or else the last lane."""
    are_equal = builder.fcmp_ordered("==", lanes, spread(builder, number, WORDS))
    mask = builder.zext(builder.bitcast(are_equal, ir.IntType(WORDS)), I64)
    return builder.cttz(builder.or_(mask, I64(1 << WORDS - 1)), cgutils.true_bit)


@operation(_LANES, _LANES, types.int32, types.float32)
def replaced(builder: IRBuilder, lanes: Value, place: Value, number: Value) -> Value:
    is_there = builder.icmp_unsigned("==", _INTEGERS(list(range(WORDS))), spread(builder, place, WORDS))
    return builder.select(is_there, spread(builder, number, WORDS), lanes)


def _reduced(builder: IRBuilder, lanes: Value, join: Callable[[Value, Value], Value]) -> Value:
    for distance in 8, 4, 2, 1:
        lanes = join(lanes, picked(builder, (at ^ distance for at in range(WORDS)), lanes))
    return builder.extract_element(lanes, I32(0))
