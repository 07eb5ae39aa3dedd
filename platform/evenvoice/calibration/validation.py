"""What a validation table says about calibration: how much to remove, and what that gains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from evenvoice.audit.clips import AuditedClips
from evenvoice.audit.columns import default_min_clips
from evenvoice.audit.estimates import ByTarget, by_target
from evenvoice.audit.inputs import PredictionTables, read_predictions
from evenvoice.audit.scores import Scores, score
from evenvoice.calibration.tables import refuse_calibrated, stated_scale
from evenvoice.calibration.voices import find_voices, named_voices
from evenvoice.clustering.pseudo_speakers import ClusterSettings
from evenvoice.corpora.manifest import optional_column
from evenvoice.corpora.scales import Scale
from evenvoice.corpora.targets import Targets
from evenvoice.emotion.calibration import (
    ErrorSizes,
    Removal,
    calibrate,
    error_sizes,
    fit_removal,
    voice_codes,
)
from evenvoice.errors import UserError
from evenvoice.locations import Location, located
from evenvoice.metrics.discrimination import Groups
from evenvoice.store.embeddings import Embeddings

_FEWEST_SPEAKERS = 3
_MOST_FOLDS = 20
_MOST_CLASS_CODES = 20


@dataclass(frozen=True)
class Gain:
    """On the validation table, where each speaker is calibrated by what the other speakers gave.

    The figures are those of an audit, in its units.
    """

    voice: str
    """The column that they are by: speaker, or cluster without it."""
    before: Scores
    after: Scores
    ccc_change: ByTarget
    residual_change: ByTarget
    """In residual D. The intervals of both changes are paired over the speakers."""


@dataclass(frozen=True)
class Validation:
    targets: Targets
    """A rating whose scale the table does not state has the range of its labels and predictions."""
    ids: pd.Series
    predictions: np.ndarray
    """Clips × outputs, on a scale of -1 to 1."""
    labels: np.ndarray
    voices: pd.Series
    """What calibration goes by."""
    audited: AuditedClips
    """The labels in the table's units, with the speakers that are scored."""
    notes: list[str]

    @classmethod
    def read(cls, valid: Location, embeddings: Sequence[Embeddings], encoding: str | None) -> Self:
        table = read_predictions([path := located(valid, "validation DataFrame")], encoding)
        refuse_calibrated(table.columns, path)
        targets, notes = _calibratable(table, path)
        kept = table.targets.of_outputs(targets.names)
        labels, predictions = table.labels.loc[:, kept], table.predictions[:, 0, kept]
        voices = find_voices(table.columns, path, embeddings, ClusterSettings())
        named = named_voices(table.columns)
        groups = (voices if named is None else named).to_frame()
        audited = AuditedClips(labels, groups, default_min_clips(labels, groups), targets)
        if (count := audited.groupings[groups.columns[0]].count) < _FEWEST_SPEAKERS:
            raise UserError(
                f"{path} has {count} {groups.columns[0]}s with enough rated clips. Calibration needs "
                f"{_FEWEST_SPEAKERS} at least, and is far surer with a dozen. Add other speakers."
            )
        middle, half = _units(targets)
        unit = (predictions - middle) / half, (labels.to_numpy() - middle) / half
        ids = optional_column(table.columns, "id")
        return cls(targets, ids, *unit, voices, audited, [*table.notes, *notes, *audited.notes()])

    def removal(self, rows: np.ndarray | slice = slice(None)) -> Removal:
        speakers = [Groups(own.codes[rows]) for own in self._speakers]
        voices = voice_codes(self.voices)[rows]
        return fit_removal(self.predictions[rows, None], voices, self.labels[rows], speakers)

    def left_out(self) -> tuple[Gain, ErrorSizes]:
        """Calibrate each speaker by a removal that was fitted without them."""
        clips, voice = self.audited, str(self.audited.voice)
        folds, voices = clips.groupings[voice].codes % _MOST_FOLDS, voice_codes(self.voices)
        adjusted = self.predictions.copy()
        for fold in np.unique(folds):
            own = folds == fold
            adjusted[own] = calibrate(self.predictions, voices, np.zeros(len(own)), self.removal(~own))[own]
        adjusted, (middle, half) = self.targets.with_probabilities(adjusted), _units(self.targets)
        both = np.stack([self.predictions, adjusted], axis=1) * half + middle
        changes = clips.moments(both).ccc(), clips.discrimination(both - clips.labels, voice)
        before, after = (score(clips, both[:, [at]], [voice]) for at in (0, 1))
        ccc, residual = (by_target(np.diff(samples, axis=1), self.targets) for samples in changes)
        gain = Gain(voice, before, after, ccc, residual)
        return gain, error_sizes(adjusted - self.labels, self._speakers)

    @property
    def _speakers(self) -> list[Groups]:
        return self.audited.groupings[str(self.audited.voice)].by_output


def _calibratable(table: PredictionTables, path: Path) -> tuple[Targets, list[str]]:
    """The targets with their scales, and a note on each of the others."""
    targets, notes = [], []
    for target, place in table.targets.places.items():
        predictions = table.predictions[:, 0, place]
        values = np.concatenate([predictions, table.labels.to_numpy()[:, place]])
        lowest, highest = float(np.nanmin(values)), float(np.nanmax(values))
        if target.classes and np.isin(predictions[~np.isnan(predictions)].round(6), (0, 1)).all():
            notes.append(f"{target.name} is left as it is: its classes have no probabilities.")
        elif target.classes:
            targets.append(target)
        elif lowest == highest:
            notes.append(f"{target.name} is left as it is: it is the same in all rows of {path}.")
        else:
            scale = stated_scale(table.columns, target.name, path) or Scale(lowest, highest, is_guess=True)
            targets.append(replace(target, scale=scale))
            if (values[~np.isnan(values)] % 1 == 0).all() and highest - lowest < _MOST_CLASS_CODES:
                notes.append(
                    f"{target.name} is taken for a rating. If its numbers stand for classes, ignore its "
                    "result: classes need probabilities to be calibrated."
                )
    if not targets:
        raise UserError(" ".join(["There is nothing to calibrate.", *table.notes, *notes]))
    return Targets(targets), notes


def _units(targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """Where each output's 0 is in the units of an audit, and how long its 1 is."""
    scales = [one.scale if one.scale.is_guess else Scale() for one in targets for _ in one.outputs]
    lowest, highest = np.transpose([(one.lowest, one.highest) for one in scales])
    return (highest + lowest) / 2, (highest - lowest) / 2
