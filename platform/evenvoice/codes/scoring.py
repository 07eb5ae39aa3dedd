"""Top-k accuracy of a linear code on a retrieval task."""

from dataclasses import dataclass

import numpy as np

from evenvoice.codes.protocol import RetrievalTask
from evenvoice.metrics.retrieval import top_k_credit

TOP_KS = (1, 3, 5)
_BLOCK_SCORES = 1 << 20


@dataclass(frozen=True, eq=False)
class Code:
    encoder: np.ndarray | None
    """Units × dimensions. None keeps the embedding as it is."""
    binary: bool

    def encode(self, centred: np.ndarray) -> np.ndarray:
        """Vectors whose inner products rank as the code's own measure does: Hamming distance, or cosine."""
        units = centred if self.encoder is None else centred @ self.encoder.T
        if self.binary:
            # Sums of ±1 are exact in float32, so equal distances stay tied.
            return (units > 0).astype(np.float32) * 2 - 1
        lengths = np.linalg.norm(units, axis=1, keepdims=True)
        return units / np.maximum(lengths, np.finfo(np.float32).tiny)


def top_k_accuracy(code: Code, task: RetrievalTask) -> dict[int, float]:
    """Accuracy over all queries for each of `TOP_KS`, a block of queries at a time."""
    gallery = code.encode(task.gallery)
    block_rows = max(16, _BLOCK_SCORES // max(gallery.shape))
    credit = np.zeros(len(TOP_KS))
    for start in range(0, len(task.queries), block_rows):
        block = slice(start, start + block_rows)
        scores = code.encode(task.queries[block]) @ gallery.T
        credit += top_k_credit(scores, task.targets[block], TOP_KS).sum(axis=0)
    return dict(zip(TOP_KS, (credit / len(task.queries)).tolist(), strict=True))
