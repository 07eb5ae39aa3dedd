"""The hot loops of `nested`: a beam search over the stages' words, and the sum of the chosen ones."""

import numpy as np
from numba import njit

from evenvoice.codes import lanes
from evenvoice.codes.lanes import WORDS


@njit(cache=True, nogil=True)
def search_words(
    changes: np.ndarray, overlaps: np.ndarray, weights: np.ndarray, beam: int, chosen: np.ndarray
) -> None:
    """Fill `chosen` (entries × stages) with the words whose weighted changes of squared error are least.

    `changes[entry, word]` is what a word alone does to the error. After other words, their `overlaps`
    (stages × all words × 16) with it count too, so the search never touches a vector.
    """
    stages = len(weights)
    # Each path's words so far, before and after a stage. They are padded, to be copied 16 at a time.
    paths = np.zeros((2, beam, stages + WORDS), np.int32)
    costs, least = np.empty(beam, np.float32), np.empty(beam, np.float32)
    next_costs = np.empty(beam * WORDS, np.float32)
    for entry in range(len(changes)):
        costs[0], count = 0, 1
        for stage in range(stages):
            old, new = stage & 1, 1 - (stage & 1)
            for path in range(count):
                change = lanes.load(changes, (entry * stages + stage) * WORDS)
                for earlier in range(np.uint64(stage)):
                    word = stage * stages * WORDS + paths[old, path, earlier]
                    change = lanes.plus(change, lanes.load(overlaps, word * WORDS))
                change = lanes.times(change, lanes.repeated(weights[stage]))
                cost = lanes.plus(change, lanes.repeated(costs[path]))
                lanes.store(next_costs, path * WORDS, cost)
                least[path] = lanes.least(cost)
            parents, count = count, min(beam, count * WORDS)
            for path in range(count):
                parent, lowest = 0, least[0]
                for other in range(1, parents):
                    parent, lowest = other if least[other] < lowest else parent, min(lowest, least[other])
                cost = lanes.load(next_costs, parent * WORDS)
                word = lanes.place_of(cost, lowest)
                cost = lanes.replaced(cost, word, np.inf)
                lanes.store(next_costs, parent * WORDS, cost)
                costs[path], least[parent] = lowest, lanes.least(cost)
                source, target = (old * beam + parent) * paths.shape[2], (new * beam + path) * paths.shape[2]
                for first in range(0, stage, WORDS):
                    lanes.store(paths, target + first, lanes.load(paths, source + first))
                paths[new, path, stage] = stage * WORDS + word
        for stage in range(stages):
            chosen[entry, stage] = paths[stages & 1, 0, stage] % WORDS


@njit(cache=True, nogil=True)
def add_words(vectors: np.ndarray, codebooks: np.ndarray, chosen: np.ndarray, sign: int) -> None:
    for entry in range(len(vectors)):
        for stage in range(chosen.shape[1]):
            word = chosen[entry, stage]
            for axis in range(np.uint64(vectors.shape[1])):
                vectors[entry, axis] += np.float32(sign) * codebooks[stage, word, axis]
