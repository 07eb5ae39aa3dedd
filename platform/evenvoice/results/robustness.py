"""How far a model's ratings moved when its audio was changed, and where a run folder keeps that."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from evenvoice.corpora.targets import Targets
from evenvoice.results.folder import RunFolder, Sweep, Trial
from evenvoice.store.atomic import replacing

LEVELS = ["change", "speaker", "id"]
LABEL_SD = "label sd"
UNKNOWN_SPEAKER = ""


@dataclass(frozen=True)
class Robustness:
    """A *move* is the rating of a changed clip less that of the clip itself. 0 is best."""

    moves: pd.DataFrame
    """A row for each change, speaker and id, and a column for each rating or class's probability."""
    targets: Targets
    unit: str = LABEL_SD

    @property
    def clips(self) -> int:
        return self.moves.index.get_level_values("id").nunique()

    @property
    def sizes(self) -> pd.Series:
        """For each change, the mean absolute move over the clips and the targets."""
        return self._mean_of_targets(self.moves.abs().groupby(level="change", sort=False).mean())

    @property
    def shifts(self) -> pd.DataFrame:
        """For each change and output, the mean move with its sign."""
        return self.moves.groupby(level="change", sort=False).mean()

    @property
    def speaker_shifts(self) -> pd.DataFrame:
        """The same for each change and speaker. It is empty if no speaker is known."""
        known = self.moves[self.moves.index.get_level_values("speaker") != UNKNOWN_SPEAKER]
        return known.groupby(level=["change", "speaker"], sort=False).mean()

    @property
    def by_speaker(self) -> pd.DataFrame:
        """Speakers × changes: the size of a speaker's shift, as a mean over the targets. The largest lead."""
        sizes = self._mean_of_targets(self.speaker_shifts.abs()).unstack("change")
        sizes = sizes.reindex(columns=self.shifts.index)
        return sizes.loc[sizes.mean(axis=1).sort_values(ascending=False, kind="stable").index]

    def summary(self) -> pd.DataFrame:
        """A row a change: its size, its shifts, and the shift of the speaker whom it moves most."""
        parts = [self.sizes.rename("size"), self.shifts.add_suffix(" shift")]
        if not (speakers := self.by_speaker).empty:
            parts.append(speakers.max().rename("most moved speaker"))
        return pd.concat(parts, axis=1).rename_axis(None)

    def to_json(self) -> str:
        changes: dict[str, Any] = {
            change: {"size": size, "shift": shift.to_dict(), "speakers": {}}
            for size, (change, shift) in zip(self.sizes, self.shifts.iterrows(), strict=True)
        }
        for (change, speaker), shift in self.speaker_shifts.iterrows():
            changes[change]["speakers"][speaker] = shift.to_dict()
        return json.dumps({"unit": self.unit, "clips": self.clips, "changes": changes}, indent=1)

    def _mean_of_targets(self, figures: pd.DataFrame) -> pd.Series:
        return pd.Series(self.targets.mean(figures.to_numpy()), figures.index)


def is_stored(folder: RunFolder, trial: Trial, method: str) -> bool:
    """Whether the trial's moves were measured in the way that the digest `method` stands for."""
    return (path := _path(folder, trial)).exists() and pd.read_parquet(path).attrs.get("method") == method


def store(folder: RunFolder, trial: Trial, method: str, found: Robustness) -> None:
    moves = found.moves.copy()
    moves.attrs["method"] = method
    with replacing(_path(folder, trial)) as draft:
        moves.to_parquet(draft)


def stored_robustness(folder: RunFolder, sweep: Sweep) -> dict[str, Robustness]:
    """By the keys of the chosen trials, if the sweep asked for it. A cross-validation pools its folds'."""
    if not (sweep.space.get("emotion") or {}).get("robustness_clips"):
        return {}
    homes = [(fold, fold.read_sweep()) for fold in folder.folds()] or [(folder, sweep)]
    files = [(own, _path(home, own)) for home, record in homes for own in record.chosen("emotion")]
    found, targets = {}, sweep.described_targets
    for trial in sweep.chosen("emotion"):
        alike = (path for own, path in files if _model(own) == _model(trial))
        if parts := [pd.read_parquet(path) for path in alike if path.exists()]:
            found[trial.key] = Robustness(pd.concat(parts).reindex(columns=targets.outputs), targets)
    return found


def _model(trial: Trial) -> tuple[str, object]:
    return trial.name, trial.params["seed"]


def _path(folder: RunFolder, trial: Trial) -> Path:
    return folder.path / "trials" / trial.key / "robustness.parquet"
