"""The hot loops of `nested`: a beam search over the stages' words, and the sum of the chosen ones."""

import numpy as np
from numba import njit

WORDS = 16


@njit(cache=True, nogil=True)
def search_words(
    changes: np.ndarray, overlaps: np.ndarray, weights: np.ndarray, beam: int, chosen: np.ndarray
) -> None:
    """Fill `chosen` (entries × stages) with the words whose weighted changes of squared error are least.

    `changes[entry, word]` is what a word alone does to the error. Picking a word adds its row of `overlaps`
    to the later words' changes, so the search never touches a vector.
    """
    stages = len(weights)
    tables = np.empty((2, beam, stages * WORDS), np.float32)
    costs = np.empty((2, beam), np.float32)
    steps = np.zeros((stages, beam), np.int64)
    for entry in range(len(changes)):
        tables[0, 0], costs[0, 0], paths = changes[entry], 0, 1
        for stage in range(stages):
            old, new, first = stage % 2, 1 - stage % 2, stage * WORDS
            costs[new] = np.inf
            for path in range(paths):
                for word in range(WORDS):
                    cost = costs[old, path] + weights[stage] * tables[old, path, first + word]
                    if cost < costs[new, beam - 1]:
                        at = beam - 1
                        while at and costs[new, at - 1] > cost:
                            costs[new, at], steps[stage, at] = costs[new, at - 1], steps[stage, at - 1]
                            at -= 1
                        costs[new, at], steps[stage, at] = cost, path * WORDS + word
            paths = min(beam, paths * WORDS)
            for path in range(paths):
                parent, word = divmod(steps[stage, path], WORDS)
                # Unsigned indices spare the test for negative ones, which would keep the loop scalar.
                for later in range(np.uint64(first + WORDS), np.uint64(stages * WORDS)):
                    tables[new, path, later] = tables[old, parent, later] + overlaps[first + word, later]
        path = 0
        for stage in range(stages - 1, -1, -1):
            path, chosen[entry, stage] = divmod(steps[stage, path], WORDS)


@njit(cache=True, nogil=True)
def add_words(vectors: np.ndarray, codebooks: np.ndarray, chosen: np.ndarray, sign: int) -> None:
    for entry in range(len(vectors)):
        for stage in range(chosen.shape[1]):
            word = chosen[entry, stage]
            for axis in range(np.uint64(vectors.shape[1])):
                vectors[entry, axis] += np.float32(sign) * codebooks[stage, word, axis]
