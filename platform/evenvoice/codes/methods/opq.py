"""`opq` is FAISS's optimised product quantisation, trained for each width and shape."""

from collections.abc import Mapping, Sequence

from evenvoice import register
from evenvoice.codes.decoded import DecodedFamily, training_entries
from evenvoice.codes.family import Training
from evenvoice.codes.rivals import ROTATION_ROWS, faiss_seed, leading_axes, matrix_of
from evenvoice.codes.scoring import Codec
from evenvoice.codes.space import CodeSpace, CodeTrial
from evenvoice.store.vectors import unit_rows

_ROUNDS = 8


@register.code("opq", version=2)
class Opq(DecodedFamily):
    order = 8

    def grid(self, space: CodeSpace) -> Mapping[str, Sequence[float]]:
        return {"opq_block_bits": space.opq_block_bits, "opq_axes_per_bit": space.opq_axes_per_bit}

    def cost(self, trial: CodeTrial) -> float:
        return 20

    def codec(self, trial: CodeTrial, training: Training) -> Codec:
        assert trial.opq_block_bits and trial.opq_axes_per_bit
        dimension = training.embeddings.shape[1]
        shape = _shape(trial.bits, trial.opq_block_bits, trial.opq_axes_per_bit, dimension)
        # Several settings may come to the same shape.
        return training.shared(_train, *shape, trial.seed)


def _shape(bits: int, block_bits: int, axes_per_bit: float, dimension: int) -> tuple[int, int, int]:
    """The blocks, and the bits and axes of each, that fill most of `bits` with `block_bits` or just under."""
    sizes = [size for size in range(1, 9) if size <= bits]
    size = max(sizes, key=lambda size: (size * min(bits // size, dimension), -abs(size - block_bits)))
    blocks = min(bits // size, dimension)
    return blocks, size, max(1, min(round(size * axes_per_bit), dimension // blocks))


def _train(training: Training, blocks: int, block_bits: int, block_axes: int, seed: int) -> Codec:
    """Product quantisation of rotated principal components."""
    import faiss

    entries = training.shared(training_entries, seed)
    axes = leading_axes(entries, blocks * block_axes)
    index = faiss.IndexPQ(len(axes), blocks, block_bits)
    quantiser = index.pq
    quantiser.cp.seed, quantiser.cp.min_points_per_centroid = faiss_seed(seed), 1
    opq = faiss.OPQMatrix(len(axes), blocks)
    opq.pq, opq.niter, opq.niter_pq_0, opq.niter_pq = quantiser, _ROUNDS, 4, 2
    opq.train(entries[:ROTATION_ROWS] @ axes.T)
    encoder = matrix_of(opq) @ axes
    quantiser.cp.niter, quantiser.cp.max_points_per_centroid = 8, len(entries) >> block_bits
    index.train(entries @ encoder.T)
    return Codec(
        lambda rows: index.sa_encode(rows @ encoder.T),
        lambda codes: unit_rows(index.sa_decode(codes) @ encoder),
    )
