"""FAISS's codecs, each trained for one width. All are scored as `nested` is: a float query, a decoded entry.

Only this module imports FAISS, and it is imported only for a trial that needs it.
"""

import faiss
import numpy as np

from evenvoice.codes.baselines import principal_axes
from evenvoice.codes.scoring import Codec
from evenvoice.codes.space import RABITQ_OVERHEAD_BITS
from evenvoice.store.vectors import unit_rows

_ROTATION_ROWS = 6144
_OPQ_ROUNDS = 8
_ITQ_ROUNDS = 30


def train_itq(entries: np.ndarray, bits: int, seed: int) -> Codec:
    """Signs of rotated principal components. More bits than dimensions rotate zeros in as well."""
    axes = _leading_axes(entries, bits)
    itq = faiss.ITQMatrix(bits)
    itq.seed, itq.max_iter = _faiss_seed(seed), _ITQ_ROUNDS
    itq.train(entries[:_ROTATION_ROWS] @ axes.T)
    encoder = _matrix(itq) @ axes
    signs = np.where(entries @ encoder.T > 0, np.float32(1), np.float32(-1))
    decoder = np.linalg.lstsq(signs.T @ signs, signs.T @ entries)[0]
    return Codec(
        lambda rows: np.packbits(rows @ encoder.T > 0, axis=1),
        lambda codes: unit_rows((np.unpackbits(codes, axis=1, count=bits) * np.float32(2) - 1) @ decoder),
    )


def opq_shape(bits: int, block_bits: int, axes_per_bit: float, dimension: int) -> tuple[int, int, int]:
    """The blocks, and the bits and axes of each, that fill most of `bits` with `block_bits` or just under."""
    sizes = [size for size in range(1, 9) if size <= bits]
    size = max(sizes, key=lambda size: (size * min(bits // size, dimension), -abs(size - block_bits)))
    blocks = min(bits // size, dimension)
    return blocks, size, max(1, min(round(size * axes_per_bit), dimension // blocks))


def train_opq(entries: np.ndarray, blocks: int, block_bits: int, block_axes: int, seed: int) -> Codec:
    """Product quantisation of rotated principal components."""
    axes = _leading_axes(entries, blocks * block_axes)
    index = faiss.IndexPQ(len(axes), blocks, block_bits)
    quantiser = index.pq
    quantiser.cp.seed, quantiser.cp.min_points_per_centroid = _faiss_seed(seed), 1
    opq = faiss.OPQMatrix(len(axes), blocks)
    opq.pq, opq.niter, opq.niter_pq_0, opq.niter_pq = quantiser, _OPQ_ROUNDS, 4, 2
    opq.train(entries[:_ROTATION_ROWS] @ axes.T)
    encoder = _matrix(opq) @ axes
    quantiser.cp.niter, quantiser.cp.max_points_per_centroid = 8, len(entries) >> block_bits
    index.train(entries @ encoder.T)
    return Codec(
        lambda rows: index.sa_encode(rows @ encoder.T),
        lambda codes: unit_rows(index.sa_decode(codes) @ encoder),
    )


def train_rabitq(entries: np.ndarray, bits: int, seed: int) -> Codec:
    """A sign for each randomly rotated principal component that fits beside RaBitQ's two floats."""
    axes = _leading_axes(entries, min((bits - RABITQ_OVERHEAD_BITS) // 8 * 8, entries.shape[1]))
    rotation = faiss.RandomRotationMatrix(len(axes), len(axes))
    rotation.init(_faiss_seed(seed))
    encoder = _matrix(rotation) @ axes
    index = faiss.IndexRaBitQ(len(axes), faiss.METRIC_INNER_PRODUCT)
    index.train(entries @ encoder.T)
    return Codec(
        lambda rows: index.sa_encode(rows @ encoder.T),
        lambda codes: unit_rows(index.sa_decode(codes) @ encoder),
    )


def _leading_axes(entries: np.ndarray, count: int) -> np.ndarray:
    axes = principal_axes(entries)[:count]
    return np.pad(axes, ((0, count - len(axes)), (0, 0)))


def _matrix(transform: faiss.LinearTransform) -> np.ndarray:
    return faiss.vector_to_array(transform.A).reshape(transform.d_out, transform.d_in)


def _faiss_seed(seed: int) -> int:
    return seed % 2**31
