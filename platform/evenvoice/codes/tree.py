"""The paper's binary tree. Codes in sorted order are that tree: a node is the range that shares a prefix."""

from collections.abc import Callable

import numpy as np
from numba import njit


def sorting_order(codes: np.ndarray, tie_breakers: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The order that sorts rows of bytes. Equal rows go by what `tie_breakers` gives for their numbers."""
    heads = np.zeros((len(codes), 8), np.uint8)
    heads[:, : codes.shape[1]] = codes[:, :8]
    keys = heads.view(">u8")[:, 0].astype(np.uint64)
    order = np.argsort(keys)
    # Eight bytes settle nearly every row, and sort many times faster than whole codes.
    repeats = np.diff(keys[order]) == 0
    tied = np.zeros(len(codes), bool)
    tied[1:] |= repeats
    tied[:-1] |= repeats
    rows = order[tied]
    order[tied] = rows[np.lexsort((tie_breakers(rows), *codes[rows].T[::-1]))]
    return order


@njit(cache=True, nogil=True)
def walk(blocks: np.ndarray, count: int, queries: np.ndarray, bits: int) -> np.ndarray:
    """Follow each query's bits from the root. Returns its leaf's first and end row, equal if it has none.

    `blocks` holds `count` sorted codes as blocks × bytes × rows, and `queries` is queries × bytes.
    """
    leaves = np.empty((len(queries), 2), np.int64)
    rows = blocks.shape[2]
    for query in range(len(queries)):
        first, end, level = 0, count, 0
        while first < end and level < bits:
            byte, mask = level // 8, 128 >> level % 8
            low, high = first, end
            while low < high:
                middle = (low + high) // 2
                if blocks[middle // rows, byte, middle % rows] & mask:
                    high = middle
                else:
                    low = middle + 1
            first, end = (low, end) if queries[query, byte] & mask else (first, low)
            level += 1
        leaves[query, 0], leaves[query, 1] = first, end
    return leaves
