"""`evenvoice calibrate`: from one table of predictions to another."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evenvoice.calibration.calibrator import Calibrator
from evenvoice.calibration.tables import CALIBRATED, MARK, Clips
from evenvoice.calibration.validation import Gain, Validation
from evenvoice.calibration.voices import find_voices
from evenvoice.corpora.manifest import optional_column
from evenvoice.corpora.tables import refuse_rows, require_columns
from evenvoice.corpora.targets import PREDICTED
from evenvoice.emotion.calibration import biases, voice_codes
from evenvoice.emotion.data import calibration_sets
from evenvoice.errors import UserError
from evenvoice.locations import Location, Locations, all_located, located
from evenvoice.store.embeddings import read_embeddings
from evenvoice.store.outputs import csv_header, refuse_lost_columns, require_writable
from evenvoice.store.tables import write_csv

_FEW_CLIPS = 8
# Two tables may round one prediction differently. This is on a scale of -1 to 1.
_SAME_PREDICTION = 0.02


@dataclass(frozen=True, repr=False)
class Calibrated:
    table: pd.DataFrame
    """The given table, in its own order, with calibrated predictions."""
    voices: int
    shares: dict[str, float]
    """For each rating or class, how much of a voice's offset was removed."""
    gain: Gain | None
    """None if the calibration was a model's own."""
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Calibrated: {len(self.table):,} clips of {self.voices:,} voices, shares {self.shares}>"


def calibrate(
    predictions: Location,
    valid: Location | None = None,
    out: str | Path | None = None,
    *,
    model: str | Path | None = None,
    embeddings: Locations = (),
    rated: Location | None = None,
    in_order: bool = False,
    encoding: str | None = None,
) -> Calibrated:
    """Even out a model's errors across speakers, in a table with columns such as speaker and valence_pred.

    `valid` has the same model's predictions beside their labels, for other speakers. In its place, `model`
    may name a bundle that stores a calibration. With files of speaker `embeddings`, clips go by
    pseudo-speaker. `rated` gives the id and the labels of some of the clips; labels in `predictions` are
    never used. With `in_order`, a row is calibrated only by its voice's rows up to it.
    """
    if (valid is None) == (model is None):
        raise UserError("Give either a validation table with --valid, or a model's folder with --model.")
    source, files = located(predictions), all_located(embeddings)
    target = None if out is None else located(out)
    if target:
        if target.suffix.lower() != ".csv":
            raise UserError(f"The result is a CSV file, and {target.name} is not. End --out in .csv.")
        others = [located(one) for one in (valid, rated) if one is not None]
        require_writable({target: CALIBRATED}, [source, *others, *files])
    clips, vectors = Clips.read(source, encoding), [read_embeddings(path) for path in files]
    validation = None if valid is None else Validation.read(valid, vectors, encoding)
    calibrator = Calibrator.of_validation(validation) if validation else Calibrator.of_model(str(model))
    values = clips.predictions(calibrator.targets)
    voices = find_voices(clips.cells, source, vectors, calibrator.clustering)
    if validation and vectors:
        _refuse_shared_ids(clips, values, validation)
    if rated is not None:
        ratings = Clips.read(located(rated, "rated DataFrame"), encoding, ["id"])
        rows = _rows_of(ratings, clips)
        calibrator.add_errors(values[rows] - ratings.labels(calibrator.targets), voices.iloc[rows])
    sets = calibration_sets(clips.cells)
    if in_order:
        bias = calibrator.running_biases(values, voices.astype("str") + "\n" + sets)
    else:
        bias = biases(values, voice_codes(voices), sets, calibrator.removal)
    # Pseudo-speakers are numbers, and the table's own names are text.
    added: dict[str, Any] = {"cluster": voices.array} if voices.dtype.kind == "i" else {}
    table = clips.with_predictions(
        calibrator.targets, calibrator.corrected(values, bias, voices), added | {MARK: voices.name}
    )
    if target:
        if target.exists() and target.stat().st_size:
            refuse_lost_columns(
                target, [name for name in csv_header(target) if name not in {*table, "cluster"}]
            )
        write_csv(table, target)
    notes = calibrator.notes + _notes(clips, calibrator, voices)
    return Calibrated(table, voices.nunique(), calibrator.shares, calibrator.gain, notes)


def _refuse_shared_ids(clips: Clips, values: np.ndarray, validation: Validation) -> None:
    """Embeddings are found by id, so one table would get those of the other's clips."""
    theirs = pd.DataFrame(validation.predictions, validation.ids.array).groupby(level=0).first()
    theirs = theirs.reindex(optional_column(clips.cells, "id")).to_numpy()
    differs = pd.Series((abs(theirs - values) > _SAME_PREDICTION).any(axis=1), clips.cells.index)
    problem = "has other predictions in the validation table. Give different clips different ids."
    refuse_rows(clips.cells, differs, "id", clips.path, problem)


def _rows_of(ratings: Clips, clips: Clips) -> np.ndarray:
    require_columns(clips.cells, ["id"], clips.path)
    ids = clips.cells["id"].reset_index(drop=True).dropna()
    rows = ratings.cells["id"].map(pd.Series(ids.index, ids))
    refuse_rows(ratings.cells, rows.isna(), "id", ratings.path, f"is not in {clips.path}. Use the same ids.")
    return rows.to_numpy(int)


def _notes(clips: Clips, calibrator: Calibrator, voices: pd.Series) -> list[str]:
    known = {name + PREDICTED for name in calibrator.targets.names}
    notes = [
        f"{name} is unchanged: there is no calibration for it."
        for name in clips.cells
        if name.endswith(PREDICTED) and name not in known
    ]
    if unnamed := voices.isna().sum():
        notes.append(f"{unnamed:,} clips have no {voices.name}, and are unchanged.")
    if few := (voices.value_counts() < _FEW_CLIPS).sum():
        notes.append(f"{few:,} voices have under {_FEW_CLIPS} clips, which says little about their bias.")
    if calibrator.removal.reference is None and voices.nunique() == 1:
        notes.append("This model stores no reference to compare one voice with. Run its sweep again.")
    return notes
