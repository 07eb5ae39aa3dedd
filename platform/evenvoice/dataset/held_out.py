"""Which clips a sweep is tested on: named test sets, other corpora, and the folds of a cross-validation."""

import numpy as np
import pandas as pd

from evenvoice.corpora.columns import present_name
from evenvoice.corpora.manifest import RETRIEVAL_SPLITS, optional_column
from evenvoice.corpora.splitting import disjoint_split
from evenvoice.dataset.settings import DataSettings
from evenvoice.emotion.data import TEST_SET
from evenvoice.errors import UserError

FEWEST_FOLDS, MOST_FOLDS = 2, 100
_TESTED = ("test", *RETRIEVAL_SPLITS)
_VALIDATION_SHARE = 0.2


def with_splits(clips: pd.DataFrame, data: DataSettings) -> pd.DataFrame:
    """The clips of one sweep or fold, or of the final models. Only those are tested on other corpora."""
    if data.folds is not None and data.fold:
        return with_plain_test_sets(in_fold(clips, data.folds, data.fold))
    folds = [] if data.folds is None else fold_names(clips, data.folds)
    if folds:
        split = optional_column(clips, "split")
        clips = clips.drop(columns=TEST_SET, errors="ignore")
        clips = clips.assign(split=split.where(split.isin(RETRIEVAL_SPLITS), "train"))
    clips = with_plain_test_sets(with_test_corpora(clips, data) if data.test_manifest else clips)
    if clashes := set(folds).intersection(optional_column(clips, TEST_SET)):
        raise UserError(
            f"A fold and a file of data.test_manifest are both called {min(clashes)}. Rename the file."
        )
    return clips


def with_valid_split(clips: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Take a missing `valid` out of `train`, by whole speakers if there are any, and return a note on it."""
    split, speakers = optional_column(clips, "split"), optional_column(clips, "speaker").str.lower()
    if split.eq("valid").any():
        return clips, []
    train, unit = split == "train", "speakers"
    if speakers[train].isna().all():
        speakers, unit = optional_column(clips, "path").fillna(clips["id"]), "recordings"
    found = disjoint_split(speakers[train], optional_column(clips, "gender")[train], 0, ("valid",))
    if found is None:
        return clips, []
    note = f"There is no valid split, so about 15% of the training {unit} are set aside for it."
    return clips.assign(split=found.reindex(clips.index).fillna(split)), [note]


def with_test_corpora(clips: pd.DataFrame, data: DataSettings) -> pd.DataFrame:
    """Put the test clips of data.test_manifest in the place of the corpus's own. Each manifest is a test set.

    Corpora often number their clips and speakers alike, so those that clash get the set's name as a prefix.
    A speaker of the training corpus keeps the id, which may be a leak.
    """
    manifests, may_rename = data.test_manifest or (), not (data.speaker_embeddings or data.features)
    stems = [path.stem for path in manifests]
    parts = [clips[~optional_column(clips, "split").isin(_TESTED)]]
    for number, path in enumerate(manifests, 1):
        name = path.stem if stems.count(path.stem) == 1 else f"{path.stem}-{number}"
        other = data.read([path])
        other = other[other["split"].isin(_TESTED)] if "split" in other else other.assign(split="test")
        if other.empty:
            raise UserError(f"{path} has no clip in the test split. Mark some, or remove its split column.")
        other[TEST_SET] = (name + " " + optional_column(other, TEST_SET)).fillna(name)
        alike = other.merge(pd.concat([clips, *parts[1:]]), on="id")
        if "path_x" in alike:
            alike = alike[alike["path_x"] != alike["path_y"]]
        if not may_rename and path not in (data.manifest or ()) and len(clashes := alike["id"]):
            raise UserError(
                f"{path} and another manifest both have a clip {clashes.iloc[0]!r}, so their rows "
                "cannot be told apart. Give the corpora distinct ids, also in the files of "
                "data.speaker_embeddings and data.features."
            )
        for column, earlier in ("id", parts), ("speaker", parts[1:]):
            if any(
                optional_column(other, column).dropna().isin(optional_column(part, column)).any()
                for part in earlier
            ):
                other[column] = name + "/" + other[column]
        parts.append(other)
    return pd.concat(parts).dropna(axis="columns", how="all").sort_values("id", ignore_index=True)


def with_plain_test_sets(clips: pd.DataFrame) -> pd.DataFrame:
    """Test sets' names go into MLflow's keys, and only test clips have one."""
    if TEST_SET not in clips:
        return clips
    return clips.assign(
        **{TEST_SET: _plain(clips[TEST_SET].where(optional_column(clips, "split") == "test"))}
    )


def fold_names(clips: pd.DataFrame, folds: int | str) -> list[str]:
    return _names(_folds(clips, folds))


def in_fold(clips: pd.DataFrame, folds: int | str, fold: str) -> pd.DataFrame:
    """Test on `fold`, validate on the fifth of the folds that follow it, and train on the rest.

    Of two folds, none is left to validate on.
    """
    own = _folds(clips, folds)
    names = _names(own)
    if fold not in names:
        raise UserError(f"data.fold is {fold!r}, but the folds are {', '.join(names)}.")
    in_turn = np.roll(names, -names.index(fold))
    splits = dict.fromkeys(names, "train") | {fold: "test"}
    splits |= dict.fromkeys(in_turn[1 : 1 + round(_VALIDATION_SHARE * len(names))], "valid")
    kept = optional_column(clips, "split").where(lambda split: split.isin(RETRIEVAL_SPLITS))
    return clips.drop(columns=TEST_SET, errors="ignore").assign(split=own.map(splits).fillna(kept))


def _folds(clips: pd.DataFrame, folds: int | str) -> pd.Series:
    """Each clip's fold. A clip of an unknown speaker has none, since it could be by a test speaker."""
    column = "speaker" if isinstance(folds, int) else present_name(clips, folds)
    if column not in clips:
        raise UserError(
            f"data.folds={folds} needs a column {column!r}; the manifest has: {', '.join(clips)[:300]}."
        )
    values = clips[column].astype("str").mask(optional_column(clips, "split").isin(RETRIEVAL_SPLITS))
    if column == "speaker":  # `Anna` and `anna` may be one voice.
        values = values.str.lower()
    count = folds if isinstance(folds, int) else values.nunique()
    if not FEWEST_FOLDS <= count <= MOST_FOLDS or count > values.nunique():
        raise UserError(
            f"data.folds={folds} asks for {count} folds from {values.nunique()} values of {column!r}. "
            f"Give from {FEWEST_FOLDS} to {MOST_FOLDS} folds, with a value at least for each."
        )
    if isinstance(folds, str):
        return _plain(values)
    # Dealing the speakers out gender by gender balances the folds. Hashes ignore the rows' order.
    speakers = optional_column(clips, "gender").groupby(values).first().to_frame()
    speakers["hash"] = pd.util.hash_array(speakers.index.to_numpy(object))
    dealt = speakers.sort_values(["gender", "hash"]).index
    return values.map({name: str(at % folds + 1).zfill(len(str(folds))) for at, name in enumerate(dealt)})


def _names(folds: pd.Series) -> list[str]:
    return sorted(folds.dropna().unique())


def _plain(names: pd.Series) -> pd.Series:
    """Respell the names so that each can be a folder's name and part of a metric's key."""
    distinct = pd.Series(names.dropna().unique(), dtype=object)
    plain = distinct.str.replace(r"[^\w-]+", "_", regex=True).str[:60]
    if len(alike := distinct[plain.str.lower().duplicated(keep=False)]):
        raise UserError(
            f"The manifest's {names.name} values {', '.join(map(repr, alike[:4]))} differ only in "
            "letter case or punctuation. Spell them alike, or give them other names."
        )
    if len(distinct) > MOST_FOLDS:
        raise UserError(
            f"The manifest has {len(distinct)} values of {names.name}. Give {MOST_FOLDS} at most."
        )
    return names.map(plain.set_axis(distinct)).astype("str")
