"""A code bundle, loaded: from speaker embeddings to codes, and from codes to scores."""

from pathlib import Path

import numpy as np

from evenvoice.bundles.format import CodeBundle, read_weights
from evenvoice.codes.frontend import Frontend, unit_rows
from evenvoice.codes.nested import STAGE_BITS, NestedCode, cut_codes
from evenvoice.codes.scoring import Code
from evenvoice.codes.space import BINARY_METHODS
from evenvoice.errors import UserError
from evenvoice.store.embeddings import as_matrix, check_vectors


class CodeModel:
    def __init__(self, folder: Path, bundle: CodeBundle) -> None:
        self.folder, self.bundle = folder, bundle
        weights = read_weights(folder, bundle)
        self._mean = weights["mean"]
        self._linear = Code(weights.get("encoder"), bundle.method in BINARY_METHODS)
        if bundle.method == "nested":
            self._frontend = Frontend(weights["whitening"], weights["denoising"])
            self._nested = NestedCode(weights["codebooks"], STAGE_BITS * len(weights["codebooks"]))

    def __repr__(self) -> str:
        return f"<CodeModel {self.bundle.name}: for embeddings of {self.bundle.dimension} dimensions>"

    def encode(self, embeddings: np.ndarray, speakers: np.ndarray | None = None) -> np.ndarray:
        """A code a row: bytes with the first bit highest, or floats for `dense`, `pca` and `oae`.

        With `speakers`, a code for each speaker in sorted order, from the mean of their rows.
        """
        centred = self._centred(embeddings)
        if speakers is not None:
            if len(speakers) != len(centred):
                raise UserError(
                    f"There are {len(centred)} embeddings but {len(speakers)} speakers. Give one each."
                )
            names, rows, counts = np.unique(speakers, return_inverse=True, return_counts=True)
            np.add.at(totals := np.zeros((len(names), centred.shape[1]), np.float32), rows, centred)
            centred = totals / counts[:, None].astype(np.float32)
        if self.bundle.method == "nested":
            return cut_codes(self._nested.encode(self._frontend.entries(centred)), self.bundle.bits)
        units = self._linear.encode(centred)
        return np.packbits(units > 0, axis=1) if self._linear.binary else units

    def scores(self, embeddings: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Embeddings × codes, as the sweep ranks them. The highest is the likeliest speaker."""
        centred, width = self._centred(embeddings), self.encode(embeddings[:1])
        if (codes := np.asarray(codes)).shape[1:] != width.shape[1:]:
            raise UserError(f"The codes have the shape {codes.shape}. Give rows of this model's `encode`.")
        codes = codes.astype(width.dtype)
        if self.bundle.method == "nested":
            entries = unit_rows(self._nested.cut(self.bundle.bits).decode(codes))
            return self._frontend.queries(centred) @ entries.T
        queries = self._linear.encode(centred)
        if self._linear.binary:
            codes = np.unpackbits(codes, axis=1, count=queries.shape[1]).astype(np.float32) * 2 - 1
        return queries @ codes.T

    def _centred(self, embeddings: np.ndarray) -> np.ndarray:
        vectors = as_matrix(embeddings)
        if vectors.shape[1] != len(self._mean):
            raise UserError(
                f"The embeddings have {vectors.shape[1]} dimensions, but {self.bundle.name} takes "
                f"{len(self._mean)}. Use the speaker encoder that its model card names."
            )
        check_vectors(vectors, str)
        return unit_rows(vectors) - self._mean
