"""Encoders that need no training. Each is a matrix of units × dimensions."""

import numpy as np

_BLOCK_ROWS = 16_384


def principal_axes(centred: np.ndarray) -> np.ndarray:
    """All principal axes, by falling variance."""
    scatter = np.zeros((centred.shape[1],) * 2)
    for start in range(0, len(centred), _BLOCK_ROWS):
        block = centred[start : start + _BLOCK_ROWS].astype(np.float64)
        scatter += block.T @ block
    axes = np.linalg.eigh(scatter).eigenvectors.T[::-1]
    # An eigenvector's sign is up to the LAPACK build, and would change PCA-LSH's bits.
    peaks = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
    return np.ascontiguousarray(axes * np.sign(peaks), dtype=np.float32)


def random_hyperplanes(bits: int, dimension: int, seed: int) -> np.ndarray:
    """LSH. With one seed, fewer planes are a prefix of more."""
    return np.random.default_rng(seed).standard_normal((bits, dimension), dtype=np.float32)


def principal_hyperplanes(bits: int, axes: np.ndarray, seed: int) -> np.ndarray:
    """PCA-LSH: random hyperplanes within the first `bits` principal axes."""
    kept = axes[:bits]
    return random_hyperplanes(bits, len(kept), seed) @ kept
