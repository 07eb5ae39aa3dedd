"""Labelled clips with one set of bootstrap draws. Models scored on them can be compared draw by draw."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenvoice.corpora.groups import VOICE_COLUMNS
from evenvoice.corpora.targets import Targets
from evenvoice.metrics.classification import recall_of, recall_terms
from evenvoice.metrics.discrimination import NO_GROUP, Groups
from evenvoice.metrics.moments import Moments, moment_terms
from evenvoice.metrics.resampling import (
    resampled_category_discrimination,
    resampled_discrimination,
    resamples,
)

FEW_SPEAKERS = 8
"""Below this many, a percentile bootstrap is far too sure of itself."""
_MOST_CATEGORIES = 50
_MOST_CLIP_BLOCKS = 1000
_DRAWS, _FEWEST_DRAWS, _DRAWN_CELLS = 2000, 200, 4_000_000


@dataclass(frozen=True)
class Grouping:
    names: pd.Index
    codes: np.ndarray
    """Each clip's place in `names`, or NO_GROUP."""
    scored: np.ndarray
    """Names × outputs: whether the group has enough labelled clips."""
    by_output: list[Groups]

    @property
    def count(self) -> int:
        return int(self.scored.any(axis=1).sum())


class AuditedClips:
    """Predictions come as clips × seeds × outputs, and figures go back as samples × seeds × outputs.

    The first sample is the observed figure. The others are draws of whole speakers.
    """

    def __init__(
        self, labels: pd.DataFrame, groups: pd.DataFrame, min_clips: int, targets: Targets | None = None
    ) -> None:
        """`labels` has a column an output, with NaN where a clip is not scored; `groups` has names.

        Without `targets`, each column is a rating.
        """
        self.targets = targets or Targets.of(labels)
        self.labels = labels.to_numpy(np.float64)[:, None]
        self.min_clips = min_clips
        self.groupings = {name: self._grouping(groups[name]) for name in groups if groups[name].notna().any()}
        self.compared = [name for name, grouping in self.groupings.items() if grouping.count > 1]
        """The columns with two groups of enough clips."""
        self.voice = next((name for name in VOICE_COLUMNS if name in self.groupings), None)
        """The column that tells speakers apart."""
        self.resampled = self.voice if self.voice and len(self.groupings[self.voice].names) > 1 else None
        """The column that the intervals resample. Without one, they resample clips."""
        self._units = self._resampled_units()
        units = int(self._units.max()) + 1
        most = max([units, *(len(grouping.names) for grouping in self.groupings.values())])
        draws = affordable_draws(most)
        self._counts = observed_and_draws(units, draws)
        # Clusters, or hundreds of sessions, are a sample as speakers are. Genders are not.
        self._own_counts = {
            name: self._counts if name == self.resampled else observed_and_draws(len(grouping.names), draws)
            for name, grouping in self.groupings.items()
            if name in VOICE_COLUMNS or len(grouping.names) > _MOST_CATEGORIES
        }

    def moments(self, predictions: np.ndarray) -> Moments:
        return Moments.of(self._sums(moment_terms(self.labels, predictions)))

    def recall_terms(self, predictions: np.ndarray) -> np.ndarray:
        """For the outputs of all the targets that are categories."""
        places = self.targets.categories.values()
        return np.concatenate([recall_terms(self.labels[..., at], predictions[..., at]) for at in places], 2)

    def recall(self, predictions: np.ndarray) -> np.ndarray:
        return recall_of(self._sums(self.recall_terms(predictions)))

    def overall(self, samples: np.ndarray) -> np.ndarray:
        """Each sample's mean over the seeds and the targets."""
        return self.targets.mean(samples).mean(axis=1)

    def discrimination(self, values: np.ndarray, column: str) -> np.ndarray:
        grouping, samples = self.groupings[column], []
        for at, groups in enumerate(grouping.by_output):
            own = values[..., at]
            if column in self._own_counts:
                counts = self._own_counts[column].take(np.flatnonzero(grouping.scored[:, at]), axis=1)
                samples.append(resampled_discrimination(own, groups, counts))
            else:
                samples.append(resampled_category_discrimination(own, groups, self._units, self._counts))
        return np.stack(samples, axis=-1)

    def notes(self) -> list[str]:
        """What a reader must know before trusting the intervals."""
        if not self.resampled:
            return ["The intervals resample clips, not speakers: they are too narrow for new speakers."]
        speakers = len(self.groupings[self.resampled].names)
        if speakers < FEW_SPEAKERS:
            return [f"With only {speakers} {self.resampled}s to resample, the intervals are too narrow."]
        return []

    def _sums(self, terms: np.ndarray) -> np.ndarray:
        """Over the clips of each sample."""
        units = Groups(self._units)
        return np.tensordot(self._counts, units.means(terms) * units.sizes[:, None, None, None], axes=1)

    def _grouping(self, column: pd.Series) -> Grouping:
        codes, names = pd.factorize(column, sort=True)
        labelled = np.where(np.isnan(self.labels[:, 0].T), NO_GROUP, codes)
        sizes = np.stack(
            [np.bincount(own[own != NO_GROUP], minlength=len(names)) for own in labelled], axis=1
        )
        return Grouping(
            names, codes, sizes >= self.min_clips, [Groups(own, self.min_clips) for own in labelled]
        )

    def _resampled_units(self) -> np.ndarray:
        """Each clip's speaker. Clips without one are dealt into blocks, which is cheaper than one each."""
        units = np.full(len(self.labels), NO_GROUP)
        if self.resampled:
            units[:] = self.groupings[self.resampled].codes
        alone = units == NO_GROUP
        units[alone] = units.max() + 1 + np.random.default_rng(0).permutation(alone.sum()) % _MOST_CLIP_BLOCKS
        return units


def affordable_draws(groups: int) -> int:
    return int(np.clip(_DRAWN_CELLS // groups, _FEWEST_DRAWS, _DRAWS))


def observed_and_draws(groups: int, draws: int, seed: int = 0) -> np.ndarray:
    return np.vstack([np.ones(groups), resamples(groups, draws, seed)])
