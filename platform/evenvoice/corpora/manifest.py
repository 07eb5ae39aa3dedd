"""The manifest: one row a clip, and the contract between a corpus and every later stage."""

import logging
import posixpath
import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from evenvoice.corpora.columns import KNOWN_NAMES, USUAL_NAMES, UnclearColumns, guessed_columns, with_roles
from evenvoice.corpora.files import all_as_on_disk
from evenvoice.corpora.labels import typed_labels
from evenvoice.corpora.scales import Scale
from evenvoice.corpora.spellings import gender_names, speaker_names, split_names
from evenvoice.corpora.tables import numbers, read_table, refuse_rows, require_columns, table_folder
from evenvoice.corpora.times import (
    Times,
    find_times,
    looks_like_bound,
    refuse_backwards,
    samples_as_seconds,
    seconds,
    why_no_segments,
    with_bounds,
)
from evenvoice.errors import UserError
from evenvoice.object_storage import URL_STARTS, Url

log = logging.getLogger(__name__)

DISJOINT_SPLITS = ("train", "valid", "test")
RETRIEVAL_SPLITS = ("enroll", "query")
SPLITS = (*DISJOINT_SPLITS, *RETRIEVAL_SPLITS)
REQUIRED_COLUMNS = ("id", "path")
CHANNEL = "audio_channel"
"""The one channel of its file that a clip is, from 1. NaN is the mix of all channels."""
PART_COLUMNS = ("start", "end", CHANNEL)
"""They say which part of its file a clip is."""
ENROLMENT_CLIPS = 3
_CHANNEL_NAME = re.compile(r"channel|(?:^|_)(?:chan|ch|side|track)(?:$|_)")


def read_manifest(
    paths: Sequence[Path],
    encoding: str | None = None,
    *,
    targets: Collection[str] = (),
    categories: Collection[str] = (),
    needs_audio: bool = True,
) -> pd.DataFrame:
    """Read and check manifests as one table, sorted by id. No audio is decoded.

    Paths are absolute; ratings and the PART_COLUMNS are floats; all else is text. Missing values are NaN,
    and a column without any value is left out. `targets` and `categories` are those of `typed_labels`.
    Unless it `needs_audio`, a manifest may have no paths.
    """
    if not paths:
        raise UserError("No manifest is given. Name a CSV or Parquet file with the columns id and path.")
    clips = pd.concat(
        [_read_one(path, encoding, targets, categories, needs_audio) for path in paths],
        keys=range(len(paths)),
    )
    doubled = clips["id"][clips["id"].duplicated()]
    if len(doubled):
        clip = doubled.iloc[0]
        places = [f"{paths[file]}, row {row}" for file, row in clips.index[clips["id"] == clip][:2]]
        raise UserError(f"{places[1]}: id {clip!r} is also in {places[0]}. Give each clip its own id.")
    return clips.dropna(axis="columns", how="all").sort_values("id", ignore_index=True)


def optional_column(clips: pd.DataFrame, name: str) -> pd.Series:
    """As text, and all NaN where the manifest lacks it."""
    return clips.reindex(columns=[name])[name].astype("str")


def speakers_in_several_splits(manifest: pd.DataFrame) -> list[str]:
    """The speakers with clips in more than one of train, valid and test, sorted."""
    if "speaker" not in manifest or "split" not in manifest:
        return []
    counts = manifest[manifest["split"].isin(DISJOINT_SPLITS)].groupby("speaker")["split"].nunique()
    return sorted(counts.index[counts > 1])


def is_synthetic(manifest: pd.DataFrame) -> bool:
    """Whether any clip has `true` in the column `synthetic`."""
    return "synthetic" in manifest and bool(manifest["synthetic"].astype("str").str.lower().eq("true").any())


def typed_clips(
    table: pd.DataFrame,
    path: Path,
    scale: Scale | None = None,
    targets: Collection[str] = (),
    categories: Collection[str] = (),
) -> pd.DataFrame:
    """Check and convert a table's optional columns. The last three arguments are those of `typed_labels`."""
    clips = table.copy()
    for column, respell in ("speaker", speaker_names), ("gender", gender_names), ("split", split_names):
        if column in table:
            clips[column] = respell(table[column])
    if "split" in table:
        unknown = clips["split"].notna() & ~clips["split"].isin(SPLITS)
        refuse_rows(table, unknown, "split", path, f"is not known. Use one of {', '.join(SPLITS)}.")
    clips = clips.assign(**typed_labels(clips, path, scale, targets, categories))
    names = {bound: bound for bound in ("start", "end") if bound in table}
    for bound in names:
        clips[bound] = seconds(table, bound, path)
    refuse_backwards(table, clips, names, path)
    if CHANNEL in table:
        clips[CHANNEL] = channels = numbers(table, CHANNEL, path)
        problem = "is no channel. Count the channels from 1, or leave it empty for their mix."
        refuse_rows(table, (channels < 1) | (channels % 1 > 0), CHANNEL, path, problem)
    return clips


def absolute_paths(paths: pd.Series, folder: Path) -> pd.Series:
    """Relative paths start from `folder`, and may have Windows's backslashes."""
    is_relative = paths.notna() & ~paths.str.startswith(("/", *URL_STARTS))
    if is_relative.any():
        whole = f"{folder.resolve()}/" + paths[is_relative].str.replace("\\", "/")
        if isinstance(folder, Url):
            # A bucket does not follow `..` as a disk does.
            whole = whole.map(lambda url: str(Url(posixpath.normpath(url))))
        paths = paths.mask(is_relative, whole)
    return all_as_on_disk(paths)


def _read_one(
    path: Path, encoding: str | None, targets: Collection[str], categories: Collection[str], needs_audio: bool
) -> pd.DataFrame:
    table = read_table(path, likely=KNOWN_NAMES, encoding=encoding)
    table = with_roles(
        table, guessed_columns(table, USUAL_NAMES, path, lambda guess: typed_clips(guess, path))
    )
    required = REQUIRED_COLUMNS if needs_audio else ["id"]
    require_columns(table, required, path, " Or make a manifest of it with `evenvoice import table`.")
    if table.empty:
        raise UserError(f"{path} has a header but no clips. Add one row for each clip.")
    for column in required:
        refuse_rows(table, table[column].isna(), column, path, "is empty. Fill it in or remove the row.")
    typed = partial(typed_clips, path=path, targets=targets, categories=categories)
    if not needs_audio:
        return typed(table)
    table, times = _with_segments(table.assign(path=absolute_paths(table["path"], table_folder(path))), path)
    clips = samples_as_seconds(typed(table), times, path)
    _refuse_unknown_parts(clips, path)
    return clips


def _refuse_unknown_parts(clips: pd.DataFrame, path: Path) -> None:
    """Refuse rows of the same audio that a column describes as different parts of it."""
    audio = [name for name in ("path", *PART_COLUMNS) if name in clips]
    same = clips[clips.duplicated(audio, keep=False)]
    for name in same.columns.difference([*audio, "id"]) if len(same) else ():
        if _CHANNEL_NAME.search(name):
            advice = f"If it is the file's channel, call it {CHANNEL} and count from 1."
        elif looks_like_bound(same[name].astype("str")):
            advice = "If it is a time in the file, give the segments as start and end, in seconds."
        else:
            continue
        differs = same.duplicated(audio) & ~same.duplicated([*audio, name])
        problem = f"differs from that of an earlier row with the same audio. {advice} If not, rename it."
        refuse_rows(same[[name]].astype("str"), differs, name, path, problem)


def _with_segments(table: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, Times]:
    """Time columns other than `start` and `end` may merely describe the clips, as a `duration` often does.

    They give segments if they come as a pair that fits the files, or if nothing else tells two rows apart.
    Returns the table with any such segments, and the columns that they came from.
    """
    needs_times = "start" not in table and table["path"].duplicated().any()
    try:
        times = find_times(table, table.columns, path)
    except UnclearColumns as error:
        if needs_times or "start" in table:
            raise
        log.warning("The clips are taken as whole files. %s", error)
        times = {}
    if set(times) == {"start"} and table["path"].duplicated().any():
        log.warning("%s has no column `end`, so each segment runs to the end of its file.", path)
    guessed = [column.name for column in times.values() if column.name not in PART_COLUMNS]
    if guessed and not needs_times and len(times) > 1:
        timed = _without_placeholders(table, times)
        if not (reason := why_no_segments(timed, times, path)):
            return with_bounds(timed, times, path), times
        log.warning("%s, %s. So no segments are taken from %s.", path, reason, " and ".join(guessed))
    return (with_bounds(table, times, path), times) if guessed and needs_times else (table, {})


def _without_placeholders(table: pd.DataFrame, times: Times) -> pd.DataFrame:
    """Other tools write a time of -1, or a duration of 0, for the file's own beginning or end."""
    table = table.copy()
    for role, column in times.items():
        if column.name not in PART_COLUMNS:
            number = "(?:-1|0)" if role == "duration" else "-1"
            table[column.name] = table[column.name].mask(
                table[column.name].str.fullmatch(f"{number}(?:[.,]0+)?")
            )
    return table
