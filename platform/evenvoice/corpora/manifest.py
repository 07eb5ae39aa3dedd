"""The manifest: one row a clip, and the contract between a corpus and every later stage."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from evenvoice.corpora.tables import NO_VALUE, numbers, read_table, refuse_rows
from evenvoice.errors import UserError

TARGETS = ("valence", "arousal", "dominance")
SPLITS = ("train", "valid", "test", "enroll", "query")
DISJOINT_SPLITS = ("train", "valid", "test")
REQUIRED_COLUMNS = ("id", "path")


def read_manifest(paths: Sequence[Path]) -> pd.DataFrame:
    """Read and check manifests as one table, sorted by id. No audio file is touched.

    Paths are absolute; labels, `start` and `end` are floats; all else is text. Missing values are NaN,
    and a column without any value is left out.
    """
    if not paths:
        raise UserError("No manifest is given. Name a CSV or Parquet file with the columns id and path.")
    clips = pd.concat([_read_one(path) for path in paths], keys=range(len(paths)))
    doubled = clips["id"][clips["id"].duplicated()]
    if len(doubled):
        clip = doubled.iloc[0]
        places = [f"{paths[file]}, row {row}" for file, row in clips.index[clips["id"] == clip][:2]]
        raise UserError(f"{places[1]}: id {clip!r} is also in {places[0]}. Give each clip its own id.")
    return clips.dropna(axis="columns", how="all").sort_values("id", ignore_index=True)


def speakers_in_several_splits(manifest: pd.DataFrame) -> list[str]:
    """The speakers with clips in more than one of train, valid and test, sorted."""
    if "speaker" not in manifest or "split" not in manifest:
        return []
    counts = manifest[manifest["split"].isin(DISJOINT_SPLITS)].groupby("speaker")["split"].nunique()
    return sorted(counts.index[counts > 1])


def is_synthetic(manifest: pd.DataFrame) -> bool:
    """Whether any clip has `true` in the column `synthetic`."""
    return "synthetic" in manifest and bool(manifest["synthetic"].astype("str").str.lower().eq("true").any())


def _read_one(path: Path) -> pd.DataFrame:
    table = read_table(path, REQUIRED_COLUMNS)
    if table.empty:
        raise UserError(f"{path} has a header but no clips. Add one row for each clip.")
    for column in REQUIRED_COLUMNS:
        refuse_rows(table, table[column].isna(), column, path, "is empty. Fill it in or remove the row.")
    clips = table.copy()
    folder = path.parent.resolve()
    clips["path"] = table["path"].where(table["path"].str.startswith("/"), f"{folder}/" + table["path"])
    if "speaker" in table:
        clips["speaker"] = (
            table["speaker"].str.normalize("NFC").mask(table["speaker"].str.lower() == "unknown")
        )
    if "gender" in table:
        gender = table["gender"].str.normalize("NFKC").str.lower().str.replace(r"\s+", " ", regex=True)
        gender = gender.str.rstrip(".")
        clips["gender"] = gender.mask(gender.isin(("", "unknown", *NO_VALUE)))
    if "split" in table:
        clips["split"] = table["split"].str.lower()
        unknown = clips["split"].notna() & ~clips["split"].isin(SPLITS)
        refuse_rows(table, unknown, "split", path, f"is not known. Use one of {', '.join(SPLITS)}.")
    for target in table.columns.intersection(TARGETS):
        clips[target] = labels = numbers(table, target, path)
        problem = (
            f"is outside [-1, 1]; the column runs from {labels.min():g} to {labels.max():g}. "
            "Rescale the ratings: on a scale of 1 to 7, that is (rating - 4) / 3."
        )
        refuse_rows(table, labels.abs() > 1, target, path, problem)
    for bound in table.columns.intersection(["start", "end"]):
        clips[bound] = numbers(table, bound, path)
        problem = "is negative. Give seconds from the file's beginning, or leave it empty."
        refuse_rows(table, clips[bound] < 0, bound, path, problem)
    if "end" in table:
        start = clips["start"].fillna(0) if "start" in table else 0
        problem = "is not after the start. Give both as seconds from the file's beginning."
        refuse_rows(table, clips["end"] <= start, "end", path, problem)
    return clips
