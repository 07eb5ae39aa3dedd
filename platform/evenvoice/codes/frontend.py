"""What `nested` and its rivals do to an embedding before coding it, and the sample that they train on.

The constants were chosen on held-out speakers of Speech Commands, CREMA-D and LibriSpeech.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse

from evenvoice.store.vectors import unit_rows

TRAINING_ENTRIES = 32_768
"""How many likely entries a codec is trained on."""
_WHITENING = 0.7
"""Full whitening would blow up the axes on which the training speakers happen not to vary."""
_NOISE_FLOOR = 2.0
"""An axis with this multiple of the mean variance is halved in a gallery entry."""
_CLIP_SPREAD = 0.35
"""How much of a clip's distance from its speaker's mean is left in an entry of averaged clips."""
_REAL_SHARE = 0.85
_ISOTROPIC_SHARE = 0.15
_FEW_SPEAKERS = 50
"""This many speakers are half believed on how voices differ."""


@dataclass(frozen=True, eq=False)
class Frontend:
    """Both matrices are dimensions × dimensions, and multiply centred rows from the right."""

    whitening: np.ndarray
    """Damps the axes on which one speaker's clips differ."""
    denoising: np.ndarray
    """`whitening`, then damping of the weak axes, on which bits would be wasted."""

    def queries(self, centred: np.ndarray) -> np.ndarray:
        return unit_rows(centred @ self.whitening)

    def entries(self, centred: np.ndarray) -> np.ndarray:
        return unit_rows(centred @ self.denoising)


def fit_frontend(centred: np.ndarray, speakers: np.ndarray) -> Frontend:
    """`speakers` has empty text for a clip without one. With no two clips of a speaker, nothing is damped."""
    clips, dimension = centred.shape
    means, groups = _speaker_means(centred, speakers)
    within = _scatter(centred - means)
    if clips == groups or np.trace(within) < 1e-8:
        identity = np.eye(dimension, dtype=np.float32)
        return Frontend(identity, identity)
    variances, axes = np.linalg.eigh(_shrunk(within, _WHITENING * _trust(clips - groups, dimension)))
    whitening = (axes / np.sqrt(variances) @ axes.T).astype(np.float32)
    total = _scatter(unit_rows(centred @ whitening))
    variances, axes = np.linalg.eigh(_shrunk(total, _trust(clips, dimension) * _trust(groups, _FEW_SPEAKERS)))
    wiener = axes * (variances / (variances + _NOISE_FLOOR)) @ axes.T
    return Frontend(whitening, (whitening @ wiener).astype(np.float32))


def likely_entries(
    frontend: Frontend, centred: np.ndarray, speakers: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Entries of speakers not yet seen: training clips, pulled towards their speaker's mean and blurred.

    A codebook fitted to the clips themselves learns them by heart, and codes new speakers worse.
    """
    rng = np.random.default_rng(seed)
    clips, dimension = centred.shape
    voices = frontend.queries(centred)
    means, groups = _speaker_means(voices, speakers)
    voices = unit_rows(_CLIP_SPREAD * voices + (1 - _CLIP_SPREAD) * means)
    learnt = (1 - _ISOTROPIC_SHARE) * _trust(clips, dimension) * _trust(groups, _FEW_SPEAKERS)
    real = learnt * _REAL_SHARE
    blur = (learnt - real) * _scatter(voices) / clips + (1 - learnt) * np.eye(dimension) / dimension
    drawn = gaussian_rows(blur, count, rng) + real**0.5 * voices[rng.integers(clips, size=count)]
    return unit_rows(drawn @ np.linalg.solve(frontend.whitening, frontend.denoising))


def gaussian_rows(covariance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    root = np.linalg.cholesky(_shrunk(covariance, 1 - 1e-6) * np.trace(covariance) / len(covariance))
    return rng.standard_normal((count, len(root)), dtype=np.float32) @ root.T.astype(np.float32)


def _speaker_means(rows: np.ndarray, speakers: np.ndarray) -> tuple[np.ndarray, int]:
    """Each row's speaker's mean, and the number of speakers. A clip without one counts as its own."""
    numbers = np.arange(len(rows))
    groups, names = pd.factorize(np.where(speakers == "", -1 - numbers, pd.factorize(speakers)[0]))
    shares = (1 / np.bincount(groups)[groups]).astype(np.float32)
    return (scipy.sparse.csr_array((shares, (groups, numbers))) @ rows)[groups], len(names)


def _scatter(rows: np.ndarray) -> np.ndarray:
    return (rows.T @ rows).astype(np.float64)


def _trust(samples: int, needed: int) -> float:
    """The weight of a covariance against the identity. From few samples, it is mostly noise."""
    return samples / (samples + needed)


def _shrunk(scatter: np.ndarray, kept: float) -> np.ndarray:
    """Scaled to a mean variance of one, and mixed with the identity."""
    return kept * scatter * (len(scatter) / np.trace(scatter)) + (1 - kept) * np.eye(len(scatter))
