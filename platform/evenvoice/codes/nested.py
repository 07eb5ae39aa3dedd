"""`nested`: one code of which every prefix is a code.

Each four bits pick one of 16 vectors, and the picks add up to the entry. A stage codes what the stages
before it left over, so the first bits say the most. Within a stage, similar vectors share their leading
bits, so a code can be cut at any bit.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenvoice.codes.beam_search import add_words, search_words
from evenvoice.codes.frontend import gaussian_rows
from evenvoice.codes.lanes import WORDS

STAGE_BITS = 4
BEAM = 16

_CLUSTERED_STAGES = 8
"""Voices form clusters that the first stages can use. What is left after them is close to Gaussian."""
_SEARCHED_AXES = 96
_ROWS_FOR_AXES = 8192
_ITERATIONS = 8
_WINDOW = 32
"""The stages of one beam search. Its cost grows with their square, and its gain hardly at all."""
_BLOCK_ROWS = 512


@dataclass(frozen=True, eq=False)
class NestedCode:
    codebooks: np.ndarray
    """Stages × 16 × dimensions."""
    bits: int

    def __post_init__(self) -> None:
        # As when mapped from disk, or Numba would compile its loops twice.
        self.codebooks.flags.writeable = False

    def encode(self, entries: np.ndarray, beam: int = BEAM) -> np.ndarray:
        """Entries × bytes, first bit highest. A wider `beam` is slower, and finds closer codes."""
        stages = len(self.codebooks)
        # The error of every prefix counts, the short ones' most. A stage's gain helps all that include it.
        weights = np.cumsum(np.arange(stages, 0, -1) ** -0.5, dtype=np.float32)[::-1].copy()
        words = np.zeros((len(entries), stages + stages % 2), np.uint8)
        for start in range(0, len(entries), _BLOCK_ROWS):
            residuals = entries[start : start + _BLOCK_ROWS].astype(np.float32)
            for first, window in self._windows.items():
                chosen = np.empty((len(residuals), len(window.codebooks)), np.uint8)
                changes = residuals @ window.pulls
                changes += window.squared_lengths
                search_words(changes, window.overlaps, weights[first : first + _WINDOW], beam, chosen)
                if first + _WINDOW < stages:
                    add_words(residuals, window.codebooks, chosen, -1)
                words[start : start + _BLOCK_ROWS, first : first + len(window.codebooks)] = chosen
        return cut_codes(words[:, ::2] << STAGE_BITS | words[:, 1::2], self.bits)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Longer codes are read up to `bits`."""
        words = np.stack([codes >> STAGE_BITS, codes % WORDS], axis=2).reshape(len(codes), 2 * codes.shape[1])
        decoded = np.zeros((len(codes), self.codebooks.shape[2]), np.float32)
        add_words(decoded, self.codebooks, words[:, : len(self.codebooks)].copy(), 1)
        return decoded

    def tables(self, rows: np.ndarray) -> np.ndarray:
        """Each row's inner product with every word, as rows × (stages · 16)."""
        return rows @ _words(self.codebooks).T

    def cut(self, bits: int) -> "NestedCode":
        """The code that reads the first `bits` bits. Words that these cannot tell apart become their mean."""
        codebooks = self.codebooks[: -(-bits // STAGE_BITS)].copy()
        merged = codebooks[-1].reshape(-1, 1 << (-bits % STAGE_BITS), codebooks.shape[2])
        merged[:] = merged.mean(axis=1, keepdims=True)
        return NestedCode(codebooks, bits)

    @cached_property
    def _windows(self) -> dict[int, "_Window"]:
        """By their first stages."""
        firsts = range(0, len(self.codebooks), _WINDOW)
        return {first: _Window(self.codebooks[first : first + _WINDOW]) for first in firsts}


class _Window:
    """Stages that are searched together, with the terms of |residual − sum of words|²."""

    def __init__(self, codebooks: np.ndarray) -> None:
        words = _words(codebooks)
        products = 2 * words @ words.T
        self.codebooks, self.pulls, self.squared_lengths = codebooks, -2 * words.T, products.diagonal() / 2
        self.overlaps = products.reshape(len(words), -1, WORDS).transpose(1, 0, 2).copy()


def _words(codebooks: np.ndarray) -> np.ndarray:
    return codebooks.reshape(-1, codebooks.shape[2])


def cut_codes(codes: np.ndarray, bits: int) -> np.ndarray:
    """The first `bits` bits of each code, with the last byte's spare bits zero."""
    kept = np.packbits(np.ones(bits, bool))
    return codes[:, : len(kept)] & kept


def train_nested(entries: np.ndarray, bits: int, seed: int) -> NestedCode:
    """Fit the stages in turn. With one seed, a shorter code's whole stages are those of a longer one."""
    rng = np.random.default_rng(seed)
    residuals, codebooks = entries.copy(), []
    for stage in range(-(-bits // STAGE_BITS)):
        if stage == _CLUSTERED_STAGES:
            residuals = gaussian_rows(residuals.T @ residuals / len(residuals), len(residuals), rng)
        codebook = _in_tree_order(_fit_stage(residuals, rng))
        residuals -= codebook[_nearest(residuals, codebook)]
        codebooks.append(codebook)
    return NestedCode(np.stack(codebooks), STAGE_BITS * len(codebooks)).cut(bits)


def _fit_stage(residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """k-means. Starting near the origin on the strongest axes keeps a word from settling on one outlier."""
    sample = residuals[:_ROWS_FOR_AXES]
    projected = residuals @ np.linalg.eigh(sample.T @ sample).eigenvectors[:, -_SEARCHED_AXES:].copy()
    words = 0.3 * projected[rng.integers(len(projected), size=WORDS)]
    for _ in range(_ITERATIONS):
        words = _means(projected, _nearest(projected, words))
    return _means(residuals, _nearest(projected, words))


def _nearest(rows: np.ndarray, words: np.ndarray) -> np.ndarray:
    return (rows @ words.T - (words**2).sum(axis=1) / 2).argmax(axis=1)


def _means(rows: np.ndarray, picks: np.ndarray) -> np.ndarray:
    counts = np.bincount(picks, minlength=WORDS).clip(1).astype(np.float32)
    return np.eye(WORDS, dtype=np.float32)[picks].T @ rows / counts[:, None]


def _in_tree_order(words: np.ndarray) -> np.ndarray:
    """Halve the words along their strongest axis, again and again."""
    if len(words) <= 2:
        return words
    along = np.linalg.svd(words - words.mean(axis=0), full_matrices=False).U[:, 0]
    return np.concatenate([_in_tree_order(half) for half in np.split(words[np.argsort(along)], 2)])
