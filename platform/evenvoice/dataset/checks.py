"""What would make a sweep's figures wrong without any error: leaks between splits, and useless labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.corpora.manifest import DISJOINT_SPLITS, SPLITS, optional_column, speakers_in_several_splits
from evenvoice.corpora.spellings import split_names
from evenvoice.corpora.targets import Targets
from evenvoice.errors import UserError
from evenvoice.extraction.shards import KEY_COLUMNS
from evenvoice.store.embeddings import Embeddings

_SEEN_BEFORE = {"train": ["valid", "test", "enroll", "query"], "valid": ["test"], "enroll": ["query"]}


def check_speakers(clips: pd.DataFrame) -> list[str]:
    """Refuses speakers in several of train, valid and test. Returns notes on lesser overlaps."""
    if shared := speakers_in_several_splits(clips):
        raise UserError(
            f"{len(shared)} speakers have clips in more than one of train, valid and test: "
            f"{', '.join(shared[:5])}. Scores would not be for unseen speakers. "
            "Split by speaker, or set data.shared_speakers=true if that is meant or only the ids are alike."
        )
    if "speaker" not in clips:
        return ["There are no speaker ids. If a voice is in both train and test, that flatters the scores."]
    speakers, splits = clips["speaker"], optional_column(clips, "split")
    enrolled = speakers[splits == "enroll"].dropna().drop_duplicates()
    seen = enrolled.isin(speakers[splits == "train"]).sum()
    return [f"{seen} enrolled speakers are also in train, which flatters the trained codes."] if seen else []


def without_leaked_audio(clips: pd.DataFrame) -> pd.DataFrame:
    """Give a `_problem` to each held-out clip whose very audio is in the split that it is scored against."""
    problems = clips["_problem"].copy()
    for earlier, later in _SEEN_BEFORE.items() if "split" in clips else ():
        sources = clips[(clips["split"] == earlier) & (clips["_key"] != "")].drop_duplicates("_key")
        twins = clips["_key"].map(sources.set_index("_key")["id"]).dropna().astype("str")
        twins = twins[clips["split"].isin(later)]
        problems[twins.index] = f"it has the same audio as the {earlier} clip " + twins
    return clips.assign(_problem=problems)


def usable_targets(clips: pd.DataFrame, targets: Targets, must_test: bool) -> tuple[pd.DataFrame, list[str]]:
    """Drop the targets that have no CCC, which would hold down the mean, and return a note on each."""
    notes, names = [], targets.among(clips.columns).names
    is_tested = must_test or clips.loc[optional_column(clips, "split") == "test", names].notna().any(
        axis=None
    )
    splits = DISJOINT_SPLITS if is_tested else ("train", "valid")
    for target in names if "split" in clips else ():
        labels = clips.groupby("split")[target]
        # Of the test labels, only their presence may have an effect.
        variety = labels.nunique().mask(lambda counts: counts.index == "test", labels.count())
        if poor := [split for split in splits if variety.get(split, 2) < 2]:
            notes.append(f"Left out {target}: it is constant or empty in the {poor[0]} split.")
            clips = clips.drop(columns=target)
    return clips, notes


def with_own_names_free(clips: pd.DataFrame) -> pd.DataFrame:
    """`cluster` always means a pseudo-speaker, so a manifest's own column of that name is renamed."""
    taken = [*KEY_COLUMNS, *(["manifest_cluster"] if "cluster" in clips else [])]
    if clashes := clips.columns.intersection(taken).tolist():
        raise UserError(f"The manifest has a column {clashes[0]!r}, a name that evenvoice uses. Rename it.")
    return clips.rename(columns={"cluster": "manifest_cluster"})


def with_known_splits(embeddings: Embeddings, path: Path | None) -> Embeddings:
    if embeddings.splits is None:
        return embeddings
    splits = split_names(pd.Series(embeddings.splits)).fillna("").to_numpy(str)
    if len(unknown := np.flatnonzero(~np.isin(splits, ["", *SPLITS]))):
        raise UserError(
            f"{path}, row {unknown[0]}: the split {str(splits[unknown[0]])!r} is not known. "
            f"Use one of {', '.join(SPLITS)}."
        )
    return replace(embeddings, splits=splits)
