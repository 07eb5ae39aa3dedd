"""From embeddings to what an index stores, and to the queries that it searches with."""

from dataclasses import dataclass

import numpy as np

from evenvoice.codes.frontend import TRAINING_ENTRIES, Frontend, fit_frontend, likely_entries
from evenvoice.codes.lanes import WORDS
from evenvoice.codes.nested import BEAM, STAGE_BITS, NestedCode, train_nested
from evenvoice.errors import UserError
from evenvoice.index.arrays import Layout
from evenvoice.index.kernels import LENGTH_UNIT
from evenvoice.index.samples import Samples
from evenvoice.index.shards import Voiceprints
from evenvoice.threads import one_thread_if_small


@dataclass(frozen=True)
class Recipe:
    """How an index's code is made."""

    bits: int
    seed: int
    keeps_vectors: bool
    learns_from_entries: bool
    """False if other speakers' clips were given to train on."""


@dataclass(frozen=True, eq=False)
class Whitener:
    """Takes embeddings of unit length, or a speaker's mean of such."""

    mean: np.ndarray
    frontend: Frontend

    def require_dimension(self, dimension: int, source: str) -> None:
        if dimension != len(self.mean):
            raise UserError(
                f"{source}: row 0 has {dimension} dimensions, but the index was built on "
                f"{len(self.mean)}. Use embeddings from one speaker encoder throughout."
            )

    def queries(self, embeddings: np.ndarray) -> np.ndarray:
        return self.frontend.queries(embeddings - self.mean)

    def to_arrays(self) -> list[np.ndarray]:
        return [self.mean, self.frontend.whitening, self.frontend.denoising]


@dataclass(frozen=True, eq=False)
class Coder(Whitener):
    code: NestedCode
    beam: int
    keeps_vectors: bool

    @property
    def kept_dimension(self) -> int:
        return len(self.mean) * self.keeps_vectors

    def to_arrays(self) -> list[np.ndarray]:
        return [*super().to_arrays(), self.code.codebooks]

    def voiceprints(self, embeddings: np.ndarray) -> Voiceprints:
        codes = self.code.encode(self.frontend.entries(embeddings - self.mean), self.beam)
        lengths = np.linalg.norm(self.code.decode(codes), axis=1) / LENGTH_UNIT
        vectors = self.queries(embeddings) if self.keeps_vectors else embeddings[:, :0]
        return Voiceprints(
            codes, np.ceil(lengths).clip(1, 65_535).astype(np.uint16), vectors.astype(np.float16)
        )


def model_layout(dimension: int, bits: int | None) -> Layout:
    """A whitener's arrays, or with `bits` a coder's."""
    shapes = [(dimension,), (dimension, dimension), (dimension, dimension)]
    return [
        (np.float32, shape)
        for shape in shapes + ([(-(-bits // STAGE_BITS), WORDS, dimension)] if bits else [])
    ]


def whitener_of(arrays: list[np.ndarray]) -> Whitener:
    return Whitener(arrays[0], Frontend(*arrays[1:]))


def coder_of(arrays: list[np.ndarray], bits: int, beam: int, keeps_vectors: bool) -> Coder:
    return Coder(arrays[0], Frontend(*arrays[1:3]), NestedCode(arrays[3], bits), beam, keeps_vectors)


def fit_whitener(samples: Samples) -> Whitener:
    """Without samples, it changes nothing."""
    if not len(samples.vectors):
        identity = np.eye(samples.vectors.shape[1], dtype=np.float32)
        return Whitener(np.zeros(len(identity), np.float32), Frontend(identity, identity))
    vectors, voices = samples.vectors.astype(np.float32), len(np.unique(samples.voices))
    # Less their full mean, one speaker would be nothing, and two would be each other's opposites.
    share = voices / (voices + 2) / len(vectors)
    mean = (vectors.sum(axis=0, dtype=np.float64) * share).astype(np.float32)
    vectors -= mean
    with one_thread_if_small(len(vectors)):
        return Whitener(mean, fit_frontend(vectors, samples.voices.astype(str)))


def train_coder(samples: Samples, recipe: Recipe) -> Coder:
    whitener = fit_whitener(samples)
    centred, speakers = samples.vectors - whitener.mean, samples.voices.astype(str)
    with one_thread_if_small(max(len(centred), TRAINING_ENTRIES)):
        entries = likely_entries(whitener.frontend, centred, speakers, TRAINING_ENTRIES, recipe.seed)
        code = train_nested(entries, recipe.bits, recipe.seed)
    return Coder(whitener.mean, whitener.frontend, code, BEAM, recipe.keeps_vectors)
