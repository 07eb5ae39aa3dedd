"""A tile is a tuple of 8 sets of lanes, which stays in registers through a loop."""

from numpy import ndarray

from evenvoice.lanes import Lanes, inlined, scalar, spread

TILE = 8


@inlined
def zero_tile() -> tuple:
    zero = spread(0.0)
    return zero, zero, zero, zero, zero, zero, zero, zero


@inlined
def accumulate(tile: tuple, weight: Lanes, array: ndarray, at: int) -> tuple:
    return (
        tile[0] + weight * scalar(array, at), tile[1] + weight * scalar(array, at + 1),
        tile[2] + weight * scalar(array, at + 2), tile[3] + weight * scalar(array, at + 3),
        tile[4] + weight * scalar(array, at + 4), tile[5] + weight * scalar(array, at + 5),
        tile[6] + weight * scalar(array, at + 6), tile[7] + weight * scalar(array, at + 7),
    )  # fmt: skip
