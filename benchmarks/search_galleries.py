"""Simulated galleries for the search benchmarks, shaped by the real Speech Commands embeddings.

`easy`: s is the root of the real covariance's eigenvalues. A speaker is N(0, s²), an entry adds noise of
0.45·s and a query 0.8·s. Codes are trained on unlabelled entries.
`hard`: speakers and clips have the real between- and within-speaker covariances, and an entry averages three
clips. Codes are trained on labelled clips. All vectors are scaled to unit length.
"""

import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ortho_group

from evenvoice.store.embeddings import Embeddings, read_embeddings
from evenvoice.store.vectors import unit_rows

REAL = Path(__file__).resolve().parents[2] / "shared/data/embeddings/speech-commands.npz"
BLOCK = 50_000


@dataclass(frozen=True)
class Simulation:
    """The three matrices turn standard normal rows into speakers and noise."""

    size: int
    voice: np.ndarray
    entry_noise: np.ndarray
    query_noise: np.ndarray
    labelled: bool

    def entries(self) -> Iterator[np.ndarray]:
        yield self._noisy(self._voices(0), self.entry_noise, (1, 0))
        # No query is by the later speakers, so a voice and its noise can be one draw.
        both = _root(self.voice.T @ self.voice + self.entry_noise.T @ self.entry_noise)
        # Drawing is slow. Turned by a random rotation, the same normal rows are as good as new ones.
        rng = np.random.default_rng((1, 1))
        normal = rng.standard_normal((min(BLOCK, self.size), len(both)), dtype=np.float32)
        for first in range(BLOCK, self.size, BLOCK):
            rotation = ortho_group.rvs(len(both), random_state=rng).astype(np.float32)
            yield unit_rows(normal[: self.size - first] @ (rotation @ both))

    def queries(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Clips, and their speakers' numbers. Speakers are independent, so one block is a fair sample."""
        voices = self._voices(0)
        speakers = np.random.default_rng(2).integers(len(voices), size=count)
        return self._noisy(voices[speakers], self.query_noise, (3,)), speakers

    def training(self, clips: int = 50_000) -> Embeddings:
        speakers = np.arange(clips) // (5 if self.labelled else 1)
        voices = _normal(speakers[-1] + 1, self.voice, (4,))[speakers]
        vectors = self._noisy(voices, self.query_noise if self.labelled else self.entry_noise, (5,))
        return Embeddings(np.arange(clips), vectors, speakers if self.labelled else None)

    def write(self, path: Path) -> None:
        """An .npz file with a byte a dimension, never whole in memory. A speaker's name is its number."""
        names = np.arange(self.size).astype(f"U{len(str(self.size))}")
        header = {"descr": "|i1", "fortran_order": False, "shape": (self.size, len(self.voice))}
        np.savez(path, ids=names, speakers=names)
        with (
            zipfile.ZipFile(path, "a") as archive,
            archive.open("embeddings.npy", "w", force_zip64=True) as file,
        ):
            np.lib.format.write_array_header_1_0(file, header)
            for block in self.entries():
                block *= 127 / max(block.max(), -block.min())
                file.write(np.rint(block, out=block).astype(np.int8))

    def _voices(self, block: int) -> np.ndarray:
        return _normal(min(BLOCK, self.size - block * BLOCK), self.voice, (0, block))

    def _noisy(self, voices: np.ndarray, noise: np.ndarray, seed: tuple[int, ...]) -> np.ndarray:
        return unit_rows(voices + _normal(len(voices), noise, seed))


def simulate(kind: str, size: int, real: Path = REAL) -> Simulation:
    clips = read_embeddings(real)
    vectors = unit_rows(clips.vectors)
    total = np.cov(vectors.T)
    if kind == "easy":
        spread = np.diag(np.sqrt(np.linalg.eigvalsh(total)[::-1].clip(0))).astype(np.float32)
        return Simulation(size, spread, 0.45 * spread, 0.8 * spread, labelled=False)
    deviations = vectors - pd.DataFrame(vectors).groupby(clips.speakers).transform("mean").to_numpy()
    within = deviations.T @ deviations / (len(clips) - len(np.unique(clips.speakers)))
    return Simulation(size, _root(total - within), _root(within / 3), _root(within), labelled=True)


def timed(work: Callable[[], np.ndarray], repeats: int = 1) -> tuple[np.ndarray, float]:
    """The result, and the least CPU seconds of the repeats."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def _root(covariance: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariance)
    return (axes * np.sqrt(variances.clip(0))).T.astype(np.float32)


def _normal(count: int, root: np.ndarray, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((count, len(root)), dtype=np.float32) @ root
