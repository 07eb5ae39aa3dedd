"""A manifest in the making, with a record of whatever was left out."""

import math
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.splitting import disjoint_split
from evenvoice.object_storage import find_objects, is_url
from evenvoice.progress import progress_if_slow

DROPPED_COLUMNS = ["id", "path", "row", "reason"]
NO_FILE = "the audio file is missing"


class Agreement(NamedTuple):
    """Between the raters of one target. What does not apply, or is undefined, is NaN."""

    ratings_a_clip: float
    reliability: float = math.nan
    ceiling: float = math.nan
    """The highest CCC that a model can expect against the raters' mean."""
    kappa: float = math.nan


@dataclass
class Draft:
    clips: pd.DataFrame
    """A manifest's columns, with absolute paths. The index is unique."""
    sources: list[Path] = field(default_factory=list)
    """The tables and lists that were read, which nothing may overwrite."""
    notes: list[str] = field(default_factory=list)
    has_rows: bool = False
    """Whether the index is the row's number in the first source."""
    is_published: bool = False
    """Whether the split is the corpus's own or a paper's, so that shared speakers are no mistake."""
    targets: list[str] = field(default_factory=lambda: list(DEFAULT_TARGETS))
    """The columns that the suggested run trains on, where the clips have them."""
    needs_labels: bool = False
    """Whether a run without labels, which trains only speaker codes, is not what the user came for."""
    agreement: dict[str, Agreement] = field(default_factory=dict)
    _dropped: list[pd.DataFrame] = field(default_factory=list)

    @property
    def dropped(self) -> pd.DataFrame:
        rows = pd.concat([pd.DataFrame(), *self._dropped], ignore_index=True)
        return rows.reindex(columns=DROPPED_COLUMNS).astype({"row": "Int64"})

    def drop(self, is_dropped: pd.Series, reason: str) -> None:
        if is_dropped.any():
            rows = self.clips.loc[is_dropped, ["id", "path"]]
            self.list_dropped(rows.assign(row=rows.index) if self.has_rows else rows, reason)
            self.clips = self.clips[~is_dropped]

    def list_dropped(self, rows: pd.DataFrame, reason: str) -> None:
        """For what never was among the clips."""
        if len(rows):
            self._dropped.append(rows.assign(reason=reason))

    def drop_absent_audio(self) -> pd.Series:
        """Returns the sizes of the files that stay."""
        self.drop(self.clips["path"].isna(), NO_FILE)
        codes, paths = pd.factorize(self.clips["path"])
        sizes = pd.Series(_sizes(paths.tolist())[codes], index=self.clips.index)
        for size, reason in (-1, NO_FILE), (0, "the audio file is empty"):
            self.drop(sizes[self.clips.index] == size, reason)
        return sizes[self.clips.index]

    def complete_split(self, seed: int) -> None:
        """Split clips that have no split, and take a missing `valid` out of `train`.

        Clips without any speaker ids stay unsplit, since only a run can tell their voices apart.
        """
        clips = self.clips.reindex(columns=["path", "speaker", "gender", "split"]).astype("str")
        present = set(clips["split"].dropna())
        if present and not ({"train", "test"} <= present and "valid" not in present):
            return
        pool = clips[clips["split"] == "train"] if present else clips
        by_speaker = pool["speaker"].notna().any()
        if not by_speaker and not present:
            self.notes.append(
                "There are no speaker ids, so the manifest has no split. "
                "The run groups the clips by voice, and splits them by these pseudo-speakers."
            )
            return
        # `Anna` and `anna` may be one voice.
        groups, unit = (
            (pool["speaker"].str.lower(), "speakers") if by_speaker else (pool["path"], "recordings")
        )
        split = disjoint_split(groups, pool["gender"], seed, ("valid",) if present else ("test", "valid"))
        if split is None:
            self.notes.append(f"There are too few {unit} ({groups.nunique()}) for train, valid and test.")
            return
        self.clips = self.clips.assign(split=split.reindex(clips.index).fillna(clips["split"]))
        made = "There was no valid split, so it is taken from train" if present else "The split is random"
        self.notes.append(f"{made}, by whole {unit}, with --seed {seed}.")
        if not by_speaker:
            self.notes.append("Without speaker ids, a voice may be in both train and valid.")
        elif unknown := groups.isna().sum():
            fate = "stay in train" if present else "get no split, since they could be by a test speaker"
            self.notes.append(f"The clips without a speaker ({unknown:,}) {fate}.")


def _sizes(paths: list[str]) -> np.ndarray:
    """-1 for what is not a file."""
    sizes = np.full(len(paths), -1)
    objects = find_objects(filter(is_url, paths))
    with progress_if_slow("Finding the audio", len(paths)) as show:
        for done, path in enumerate(paths, 1):
            sizes[done - 1] = objects[path].size if path in objects else _size_on_disk(path)
            if done % 1000 == 0 or done == len(paths):
                show(done)
    return sizes


def _size_on_disk(path: str) -> int:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return -1
    return status.st_size if stat.S_ISREG(status.st_mode) else -1
