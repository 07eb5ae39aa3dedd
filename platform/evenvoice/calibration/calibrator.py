"""A fitted calibration, which remembers each speaker's clips as they arrive."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from evenvoice.bundles.format import EmotionBundle, read_description
from evenvoice.calibration.tables import MARK, Clips
from evenvoice.calibration.validation import Gain, Validation
from evenvoice.calibration.voices import named_voices
from evenvoice.clustering.pseudo_speakers import ClusterSettings
from evenvoice.corpora.targets import Targets
from evenvoice.emotion.calibration import ErrorSizes, Removal, corrected, lone_bias, with_ratings
from evenvoice.errors import UserError
from evenvoice.locations import Location, located
from evenvoice.store.embeddings import Embeddings


class Means:
    """Each voice's running mean of some values, without those that are NaN."""

    def __init__(self, outputs: int) -> None:
        self._nothing = np.zeros((2, outputs))
        self._totals: dict[object, np.ndarray] = {}

    def add(self, values: np.ndarray, voices: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the mean and the count of its voice's values up to that row."""
        terms = np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1)
        totals = np.zeros(terms.shape)
        for voice, rows in voices.groupby(voices).indices.items():
            totals[rows] = self._totals.get(voice, self._nothing) + terms[rows].cumsum(axis=0)
            self._totals[voice] = totals[rows[-1]].copy()
        return self._mean_and_count(totals)

    def of(self, voices: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the mean and the count of all its voice's values so far."""
        codes, names = pd.factorize(voices)
        totals = [*(self._totals.get(name, self._nothing) for name in names), self._nothing]
        return self._mean_and_count(np.stack(totals)[codes])

    @staticmethod
    def _mean_and_count(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums, counts = totals.swapaxes(0, 1)
        return sums / counts.clip(1), counts


class Calibrator:
    """Make one with `fit` or `of_model`, and `add` predictions as they arrive."""

    def __init__(
        self,
        targets: Targets,
        removal: Removal,
        errors: ErrorSizes | None,
        clustering: ClusterSettings,
        gain: Gain | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.targets, self.removal, self.clustering = targets, removal, clustering
        self.gain, self.notes, self._error_sizes = gain, list(notes), errors
        self._predictions, self._errors = Means(len(targets.outputs)), Means(len(targets.outputs))

    def __repr__(self) -> str:
        return f"<Calibrator with the shares {self.shares}>"

    @classmethod
    def fit(cls, valid: Location, embeddings: Sequence[Embeddings] = (), encoding: str | None = None) -> Self:
        """From a table of the model's predictions and their labels, for speakers it was not trained on."""
        return cls.of_validation(Validation.read(valid, embeddings, encoding))

    @classmethod
    def of_validation(cls, found: Validation) -> Self:
        gain, errors = found.left_out()
        return cls(found.targets, found.removal(), errors, ClusterSettings(), gain, found.notes)

    @classmethod
    def of_model(cls, model: str | Path) -> Self:
        """From what the `baseline` bundle of a sweep with `calibrated` stores, for its predictions."""
        bundle = read_description(Path(model).expanduser())
        if not isinstance(bundle, EmotionBundle) or not (stored := bundle.calibration):
            raise UserError(
                f"No calibration was validated for {bundle.name}. "
                "Give the `baseline` model of a sweep that has the `calibrated` variant."
            )
        if stored.by_default:
            raise UserError(
                f"{bundle.name} calibrates by itself, so its predictions would be calibrated twice. "
                "Give the `baseline` model beside it, and that model's predictions."
            )
        return cls(bundle.described_targets, stored.removal, stored.error_sizes, stored.clustering)

    @property
    def shares(self) -> dict[str, float]:
        """For each rating or class, how much of a voice's offset is removed."""
        return dict(zip(self.targets.outputs, np.asarray(self.removal.shares).tolist(), strict=True))

    def add(self, clips: Location | Mapping[str, Any], speaker: str | None = None) -> pd.DataFrame:
        """Calibrate new rows of predictions, each by its speaker's rows up to it.

        `clips` is a table, or one row such as {"valence_pred": 0.3}. `speaker` stands for that column.
        """
        table, voices = _with_speakers(clips, speaker)
        predictions = table.predictions(self.targets)
        adjusted = self.corrected(predictions, self.running_biases(predictions, voices), voices)
        return table.with_predictions(self.targets, adjusted, {MARK: voices.name})

    def add_ratings(self, clips: Location | Mapping[str, Any], speaker: str | None = None) -> None:
        """Learn from rows that have labels beside the model's own predictions. They count from now on."""
        table, voices = _with_speakers(clips, speaker)
        self.add_errors(table.predictions(self.targets) - table.labels(self.targets), voices)

    def add_errors(self, errors: np.ndarray, voices: pd.Series) -> None:
        if self._error_sizes is None:
            raise UserError("This model does not store how far to trust ratings. Run its sweep again.")
        self._errors.add(errors, voices)

    def running_biases(self, predictions: np.ndarray, voices: pd.Series) -> np.ndarray:
        if self.removal.reference is None:
            raise UserError("This model stores no reference to compare one voice with. Run its sweep again.")
        means, counts = self._predictions.add(predictions, voices)
        return lone_bias(means, counts.clip(1), self.removal)

    def corrected(self, predictions: np.ndarray, bias: np.ndarray, voices: pd.Series) -> np.ndarray:
        """The predictions less their bias, once the voices' rated clips have had their say."""
        if self._error_sizes is not None:
            bias = with_ratings(bias, *self._errors.of(voices), self._error_sizes)
        return corrected(predictions, bias)


def _with_speakers(clips: Location | Mapping[str, Any], speaker: str | None) -> tuple[Clips, pd.Series]:
    given = pd.DataFrame([clips]) if isinstance(clips, Mapping | pd.Series) else clips
    table = Clips.read(located(given), None)
    cells = table.cells if speaker is None else table.cells.assign(speaker=str(speaker))
    # Clusters are numbered anew in every call, so they cannot be followed from one to the next.
    if (voices := named_voices(cells.filter(["speaker"]))) is None:
        raise UserError("Say whose clips these are, with speaker=NAME or a column `speaker`.")
    return table, voices
