"""`rabitq` is FAISS's RaBitQ, trained for each width. Its two floats count towards the width."""

from collections.abc import Iterable

import numpy as np

from evenvoice import register
from evenvoice.codes.decoded import DecodedFamily, training_entries
from evenvoice.codes.family import Training, Widths
from evenvoice.codes.rivals import faiss_seed, leading_axes, matrix_of
from evenvoice.codes.scoring import Codec
from evenvoice.codes.space import CodeSpace, CodeTrial
from evenvoice.store.vectors import unit_rows

_OVERHEAD_BITS = 64
_FEWEST_BITS = _OVERHEAD_BITS + 8


@register.code("rabitq", version=2)
class Rabitq(DecodedFamily):
    order = 9

    def widths(self, space: CodeSpace, dimension: int) -> Iterable[Widths]:
        return [Widths([bits], bits) for bits in space.bits if bits >= _FEWEST_BITS]

    def why_left_out(self, space: CodeSpace) -> str | None:
        if max(space.bits) < _FEWEST_BITS:
            return f"rabitq stores two floats beside its signs: add {_FEWEST_BITS} or more to bits"
        return None

    def codec(self, trial: CodeTrial, training: Training) -> Codec:
        return _train(training.shared(training_entries, trial.seed), trial.bits, trial.seed)


def _train(entries: np.ndarray, bits: int, seed: int) -> Codec:
    """A sign for each randomly rotated principal component that fits beside RaBitQ's two floats."""
    import faiss

    axes = leading_axes(entries, min((bits - _OVERHEAD_BITS) // 8 * 8, entries.shape[1]))
    rotation = faiss.RandomRotationMatrix(len(axes), len(axes))
    rotation.init(faiss_seed(seed))
    encoder = matrix_of(rotation) @ axes
    index = faiss.IndexRaBitQ(len(axes), faiss.METRIC_INNER_PRODUCT)
    index.train(entries @ encoder.T)
    return Codec(
        lambda rows: index.sa_encode(rows @ encoder.T),
        lambda codes: unit_rows(index.sa_decode(codes) @ encoder),
    )
