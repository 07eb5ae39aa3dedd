"""How a code scores a query against a gallery, and its accuracy on a retrieval task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from evenvoice.codes.frontend import Frontend
from evenvoice.codes.protocol import RetrievalTask
from evenvoice.metrics.detection import detection_curve, open_set_rate
from evenvoice.metrics.retrieval import top_k_credit
from evenvoice.store.vectors import unit_rows

TOP_KS = (1, 3, 5)
FALSE_ALARMS = {"open_set_fa1": 0.01, "open_set_fa0.1": 0.001}
_BLOCK_SCORES = 1 << 20


class Scorer(Protocol):
    """A fitted code, as the figures need it. Both methods take centred embeddings."""

    def entries(self, centred: np.ndarray) -> np.ndarray:
        """The gallery, in the form that `scores` takes."""

    def scores(self, centred: np.ndarray, entries: np.ndarray, /) -> np.ndarray:
        """Queries × entries, where higher is closer."""


class VectorCode(ABC):
    """A code whose scores are the inner products of a query's vector with the entries' vectors."""

    @abstractmethod
    def entries(self, centred: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def queries(self, centred: np.ndarray) -> np.ndarray: ...

    def scores(self, centred: np.ndarray, entries: np.ndarray) -> np.ndarray:
        return self.queries(centred) @ entries.T


@dataclass(frozen=True, eq=False)
class Code(VectorCode):
    """A linear code, which treats entries and queries alike."""

    encoder: np.ndarray | None
    """Units × dimensions. None keeps the embedding as it is."""
    binary: bool

    def encode(self, centred: np.ndarray) -> np.ndarray:
        """Vectors whose inner products rank as the code's own measure does: Hamming distance, or cosine."""
        units = centred if self.encoder is None else centred @ self.encoder.T
        # Sums of ±1 are exact in float32, so equal distances stay tied.
        return (units > 0).astype(np.float32) * 2 - 1 if self.binary else unit_rows(units)

    entries = queries = encode


@dataclass(frozen=True)
class Codec:
    encode: Callable[[np.ndarray], np.ndarray]
    """From entries to the stored bytes."""
    decode: Callable[[np.ndarray], np.ndarray]
    """From the bytes to vectors whose inner product with a query is its score."""


@dataclass(frozen=True, eq=False)
class DecodedCode(VectorCode):
    """Only the gallery is coded. The query stays in floats."""

    frontend: Frontend
    codec: Codec

    def stored(self, centred: np.ndarray) -> np.ndarray:
        return self.codec.encode(self.frontend.entries(centred))

    def entries(self, centred: np.ndarray) -> np.ndarray:
        return self.codec.decode(self.stored(centred))

    def queries(self, centred: np.ndarray) -> np.ndarray:
        return self.frontend.queries(centred)


def query_credits(code: Scorer, task: RetrievalTask) -> np.ndarray:
    """Queries × `TOP_KS`: 1 where the query's speaker is among the k best, and a share of 1 for a tie."""
    blocks = _score_blocks(code, code.entries(task.gallery), task)
    return np.concatenate([top_k_credit(scores, targets, TOP_KS) for scores, targets in blocks])


def top_k_accuracy(code: Scorer, task: RetrievalTask) -> dict[int, float]:
    """Accuracy over all queries for each of `TOP_KS`."""
    return dict(zip(TOP_KS, query_credits(code, task).mean(axis=0).tolist(), strict=True))


def detection_figures(code: Scorer, task: RetrievalTask) -> dict[str, float]:
    """EER and minDCF over every query and entry, and the open-set identification rates.

    Each query also plays a stranger, against the gallery without its own speaker.
    """
    gallery, parts = code.entries(task.gallery), []
    for scores, targets in _score_blocks(code, gallery, task):
        credit = top_k_credit(scores, targets, (1,))[:, 0]
        own = scores[np.arange(len(targets)), targets]
        parts.append((own, credit, _others(scores, targets).max(axis=1)))
    own, credit, strangers = (np.concatenate(column) for column in zip(*parts, strict=True))
    curve = detection_curve(own, (_others(*block) for block in _score_blocks(code, gallery, task)))
    open_set = {name: open_set_rate(own, credit, strangers, rate) for name, rate in FALSE_ALARMS.items()}
    return {"eer": curve.equal_error_rate(), "min_dcf": curve.min_dcf()} | open_set


def _score_blocks(
    code: Scorer, gallery: np.ndarray, task: RetrievalTask
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Queries × gallery scores and the queries' targets, a block of queries at a time."""
    # A matrix product may round equal columns differently, which would break their tie.
    as_bytes = np.ascontiguousarray(gallery).reshape(len(gallery), -1).view(f"V{gallery[0].nbytes}")[:, 0]
    _, distinct, columns = np.unique(as_bytes, return_index=True, return_inverse=True)
    repeats = len(distinct) < len(gallery)
    scored = gallery[distinct] if repeats else gallery
    block_rows = max(16, _BLOCK_SCORES // max(gallery.shape))
    for start in range(0, len(task.queries), block_rows):
        block = slice(start, start + block_rows)
        scores = code.scores(task.queries[block], scored)
        yield scores[:, columns] if repeats else scores, task.targets[block]


def _others(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return scores[np.arange(scores.shape[1]) != targets[:, None]].reshape(len(scores), -1)
