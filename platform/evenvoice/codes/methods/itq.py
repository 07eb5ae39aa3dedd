"""`itq` is FAISS's iterative quantisation, trained for each width."""

import numpy as np

from evenvoice import register
from evenvoice.codes.decoded import DecodedFamily, training_entries
from evenvoice.codes.family import Training
from evenvoice.codes.rivals import ROTATION_ROWS, faiss_seed, leading_axes, matrix_of
from evenvoice.codes.scoring import Codec
from evenvoice.codes.space import CodeTrial
from evenvoice.store.vectors import unit_rows

_ROUNDS = 30


@register.code("itq", version=2)
class Itq(DecodedFamily):
    order = 7

    def codec(self, trial: CodeTrial, training: Training) -> Codec:
        return train_itq(training.shared(training_entries, trial.seed), trial.bits, trial.seed)


def train_itq(entries: np.ndarray, bits: int, seed: int) -> Codec:
    """Signs of rotated principal components. More bits than dimensions rotate zeros in as well."""
    import faiss

    axes = leading_axes(entries, bits)
    itq = faiss.ITQMatrix(bits)
    itq.seed, itq.max_iter = faiss_seed(seed), _ROUNDS
    itq.train(entries[:ROTATION_ROWS] @ axes.T)
    encoder = matrix_of(itq) @ axes
    signs = np.where(entries @ encoder.T > 0, np.float32(1), np.float32(-1))
    decoder = np.linalg.lstsq(signs.T @ signs, signs.T @ entries)[0]
    return Codec(
        lambda rows: np.packbits(rows @ encoder.T > 0, axis=1),
        lambda codes: unit_rows((np.unpackbits(codes, axis=1, count=bits) * np.float32(2) - 1) @ decoder),
    )
