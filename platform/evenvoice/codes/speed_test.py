"""The paper's speed test on a trial's test gallery, in CPU microseconds a query of this thread."""

import time
from collections.abc import Callable

import numpy as np
from scipy.spatial import distance

from evenvoice.codes.protocol import RetrievalTask
from evenvoice.codes.scoring import Code, Scorer, VectorCode
from evenvoice.codes.tree import sorting_order, walk

_LOOP_CALLS = 1000
_TIMED_SCORES = 1 << 20


def nearest_by_loop(query: np.ndarray, gallery: np.ndarray, binary: bool) -> int:
    """The paper's baseline: one SciPy call a candidate."""
    measure = distance.hamming if binary else distance.cosine
    return int(np.argmin([measure(query, entry) for entry in gallery]))


def speed_test(code: Scorer, task: RetrievalTask) -> dict[str, float]:
    """A batched scan. Vectors also get the loop, and sign bits the tree, which is scored over all queries."""
    gallery, binary = code.entries(task.gallery), isinstance(code, Code) and code.binary
    queries, figures = task.queries[: max(1, _TIMED_SCORES // len(gallery))], {}
    if isinstance(code, VectorCode):
        query, candidates = code.queries(queries[:1])[0], gallery[:_LOOP_CALLS]
        with np.errstate(invalid="ignore"):
            loop = _microseconds(lambda: nearest_by_loop(query, candidates, binary))
        figures["speed/loop_us"] = loop * len(gallery) / len(candidates)
    scan = _microseconds(lambda: code.scores(queries, gallery).argmax(axis=1))
    figures["speed/scan_us"] = scan / len(queries)
    return figures | _tree(code, gallery, task) if isinstance(code, Code) and binary else figures


def _tree(code: Code, gallery: np.ndarray, task: RetrievalTask) -> dict[str, float]:
    codes = np.packbits(gallery > 0, axis=1)
    order = sorting_order(codes, lambda rows: rows)
    tree = np.ascontiguousarray(codes[order].T)[None]

    def leaves(queries: np.ndarray) -> np.ndarray:
        return walk(tree, len(codes), np.packbits(code.queries(queries) > 0, axis=1), gallery.shape[1])

    parts = np.array_split(task.queries, -(-len(task.queries) * gallery.shape[1] // _TIMED_SCORES))
    first, end = np.concatenate([leaves(part) for part in parts]).T
    own = np.argsort(order)[task.targets]
    return {
        "speed/tree_us": _microseconds(lambda: leaves(parts[0])) / len(parts[0]),
        "test/tree_answered": float((first < end).mean()),
        "test/tree_top1": float((((first <= own) & (own < end)) / np.maximum(end - first, 1)).mean()),
    }


def _microseconds(work: Callable[[], object]) -> float:
    start = time.thread_time()
    work()
    return (time.thread_time() - start) * 1e6
