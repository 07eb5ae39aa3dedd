"""Writing vector instructions for Numba, which leaves short loops scalar and has no vectors of its own."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


class Vector(types.Type):
    """Lets compiled code keep an LLVM vector in a variable."""

    def __init__(self, vector: ir.VectorType) -> None:
        super().__init__(str(vector))
        self.vector = vector


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def operation(result: types.Type, *parameters: types.Type | None) -> Callable[[Callable], Any]:
    """Makes `emit(builder, *values)` callable in compiled code, with just the values.

    None stands for a contiguous array, which arrives as a pointer to its first item. Nothing checks bounds.
    """

    def decorate(emit: Callable) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            values = [
                value if wanted else context.make_array(kind)(context, builder, value).data
                for wanted, kind, value in zip(parameters, signature.args, values, strict=True)
            ]
            return emit(builder, *values) or context.get_dummy_value()

        @wraps(emit)
        def typed(_typing: Any, *given: types.Type) -> tuple:
            return result(*(wanted or kind for wanted, kind in zip(parameters, given, strict=True))), generate

        return intrinsic(typed)

    return decorate


def item(builder: ir.IRBuilder, array: ir.Value, place: ir.Value, kind: ir.Type) -> ir.Value:
    """A pointer to a value of this kind, which starts at a place of the flattened array."""
    return builder.bitcast(builder.gep(array, [place]), kind.as_pointer())


def picked(builder: ir.IRBuilder, places: Iterable[int], *vectors: ir.Value) -> ir.Value:
    """These places of one vector, or of two end to end."""
    places = list(places)
    return builder.shuffle_vector(vectors[0], vectors[-1], ir.VectorType(I32, len(places))(places))


def spread(builder: ir.IRBuilder, value: ir.Value, count: int) -> ir.Value:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, I32(0))
    return picked(builder, [0] * count, first)
