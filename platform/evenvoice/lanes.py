"""A Numba type for 16 floats in vector registers. LLVM maps it to whichever vectors the processor has.

Numba's own vectoriser leaves loops this short, and any loop with `exp` in it, scalar.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
Lanes = Any
"""How compiled functions annotate the type."""

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _LanesType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


lanes_type = _LanesType()


def instruction(result: types.Type, emit: Callable[..., ir.Value]) -> Any:
    """A compiled function from `emit(builder, *arguments)`. Arrays arrive as pointers, floats as lanes."""

    def lower(context: Any, builder: ir.IRBuilder, numba_type: types.Type, value: ir.Value) -> ir.Value:
        if isinstance(numba_type, types.Array):
            return context.make_array(numba_type)(context, builder, value).data
        if isinstance(numba_type, types.Float):
            scalar = context.cast(builder, value, numba_type, types.float32)
            first = builder.insert_element(_FLOATS(None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, _INTEGERS(None))
        return value

    def define(_typing: Any, *arguments: types.Type) -> tuple[Any, Any]:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            pairs = zip(signature.args[0], _unpack(builder, values[0]), strict=True)
            emitted = emit(builder, *(lower(context, builder, *pair) for pair in pairs))
            return context.get_dummy_value() if result is types.none else emitted

        return result(types.StarArgTuple.from_types(arguments)), generate

    return intrinsic(define)


def _unpack(builder: ir.IRBuilder, packed: ir.Value) -> list[ir.Value]:
    return [builder.extract_value(packed, at) for at in range(len(packed.type))]


def _address(builder: ir.IRBuilder, array: ir.Value, at: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(array, [at]), _FLOATS.as_pointer())


def _into_exponent(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.bitcast(builder.shl(builder.bitcast(value, _INTEGERS), _INTEGERS([23] * LANES)), _FLOATS)


def _swap(distance: int) -> Any:
    order = _INTEGERS([lane ^ distance for lane in range(LANES)])
    return instruction(lanes_type, lambda builder, value: builder.shuffle_vector(value, value, order))


# Arrays are contiguous float32, and `at` counts their elements. Nothing checks bounds.
load = instruction(lanes_type, lambda builder, array, at: builder.load(_address(builder, array, at), align=4))
store = instruction(
    types.none, lambda builder, array, at, value: builder.store(value, _address(builder, array, at), align=4)
)
scalar = instruction(types.float32, lambda builder, array, at: builder.load(builder.gep(array, [at])))
spread = instruction(lanes_type, lambda builder, value: value)
lane = instruction(types.float32, lambda builder, value, at: builder.extract_element(value, at))
with_lane = instruction(
    lanes_type,
    lambda builder, value, at, new: builder.insert_element(
        value, builder.extract_element(new, ir.IntType(32)(0)), at
    ),
)
# Both keep a NaN in `value`.
at_least = instruction(
    lanes_type, lambda builder, value, low: builder.select(builder.fcmp_ordered("<", value, low), low, value)
)
at_most = instruction(
    lanes_type,
    lambda builder, value, high: builder.select(builder.fcmp_ordered(">", value, high), high, value),
)
_as_power_of_two = instruction(lanes_type, _into_exponent)
_swap_1, _swap_2, _swap_4, _swap_8 = (_swap(distance) for distance in (1, 2, 4, 8))


def _define_operator(function: Callable[..., Any], name: str) -> None:
    # `contract` lets a product and a sum fuse, and allows no other reordering.
    compute = instruction(lanes_type, lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"]))

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's.
        return (lambda a, b: compute(a, b)) if lanes_type in (a, b) else None

    overload(function)(choose)


for _name, _functions in {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub,),
    "fmul": (operator.mul,),
    "fdiv": (operator.truediv,),
}.items():
    for _function in _functions:
        _define_operator(_function, _name)

# The helpers allocate nothing, so they can do without reference counts on their arrays.
inlined = njit(forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
kernel = njit(cache=True, nogil=True, error_model="numpy")

LOG2_E = math.log2(math.e)
# Adding this rounds a float32 to a whole number, and leaves that number's biased exponent in the low bits.
_ROUNDER = 1.5 * 2**23 + 127
_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(6, -1, -1))


@inlined
def exp2(power: Lanes) -> Lanes:
    """2 ** power to float32's precision, for powers up to 127. Powers below -80 count as -80."""
    power = at_least(power, -80.0)
    shifted = power + _ROUNDER
    fraction = power - (shifted - _ROUNDER)
    series = spread(_SERIES[0])
    for term in range(1, len(_SERIES)):
        series = series * fraction + _SERIES[term]
    return series * _as_power_of_two(shifted)


@inlined
def sigmoid(value: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp2(at_most(value * -LOG2_E, 80.0)))


@inlined
def tanh(value: Lanes) -> Lanes:
    return 2.0 * sigmoid(2.0 * value) - 1.0


@inlined
def mean(value: Lanes) -> Lanes:
    """The mean of the lanes, in every lane."""
    value += _swap_8(value)
    value += _swap_4(value)
    value += _swap_2(value)
    return (value + _swap_1(value)) * (1 / LANES)


@inlined
def add_to(array: Any, at: int, value: Lanes) -> None:
    store(array, at, load(array, at) + value)
