"""Which enrolled speaker a voice in a recording is, if any."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from evenvoice.errors import UserError
from evenvoice.index import files
from evenvoice.index.coded import CodedGallery
from evenvoice.index.pinning import unchanged
from evenvoice.index.search import Searcher

LEAST_SCORE = 0.5
"""A small index can promise no false-alarm rate. This score did well on acted, read and one-word speech."""
FEW_VOICES_MARGIN = 0.15
"""For one entry, and soon nothing. With few entries, what all voices have in common stays in the scores."""
FALSE_ALARMS = 0.05


class Roster:
    """An index of speakers, opened to name the speakers of recordings."""

    def __init__(self, folder: Path, min_score: float | None = None) -> None:
        _, contents = files.read_version(folder)
        if contents.kind != "speakers" or not len(contents.gallery):
            raise UserError(
                f"The index {folder} holds no speakers, so it can name nobody. "
                "Build one from a manifest with speakers, or with --speaker."
            )
        if isinstance(contents.gallery, CodedGallery):
            contents.gallery.check()
        self._searcher, self.encoder = Searcher(contents), contents.encoder and unchanged(contents.encoder)
        self.min_score = LEAST_SCORE + FEW_VOICES_MARGIN / len(contents.gallery) ** 2
        with suppress(UserError):
            self.min_score = max(self.min_score, self._searcher.threshold(FALSE_ALARMS))
        if min_score is not None:
            self.min_score = min_score

    def closest(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each mean of a voice's unit embeddings: the best entry's name, and its score."""
        self._searcher.contents.gallery.whitener.require_dimension(means.shape[1], "The turns' embeddings")
        hits = self._searcher.search_means(means, 1, "scan")
        return self._searcher.names(hits.rows[:, 0]), hits.scores[:, 0]
