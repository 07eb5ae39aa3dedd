"""A user's own table of clips and ratings."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from evenvoice import register
from evenvoice.corpora.columns import KNOWN_NAMES, USUAL_NAMES
from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.importers.draft import Draft
from evenvoice.corpora.importers.layouts import without_suffix
from evenvoice.corpora.importers.table_audio import AudioFolder
from evenvoice.corpora.importers.table_columns import NO_COLUMN, with_manifest_names
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.manifest import CHANNEL, PART_COLUMNS, absolute_paths, typed_clips
from evenvoice.corpora.scales import SCALE_COLUMN, Scale
from evenvoice.corpora.spellings import splits_and_test_sets
from evenvoice.corpora.tables import read_table, refuse_rows, table_folder
from evenvoice.corpora.times import misfit, samples_as_seconds
from evenvoice.errors import UserError


@register.importer("table", from_file=True)
def import_table(
    file: Path,
    *,
    audio: Path | None = None,
    columns: Mapping[str, str] | None = None,
    scale: tuple[float, float] | None = None,
    encoding: str | None = None,
    seed: int = 0,
) -> Draft:
    """`columns` is like `{"path": "File"}`, and `scale` the lowest and the highest possible rating.

    The files are looked for by name under `audio`, or else at their paths from the table's folder.
    """
    likely = [*KNOWN_NAMES, *map(column_name, (columns or {}).values())]
    table = read_table(file, likely=likely, encoding=encoding)
    return draft_of_table(
        table, file, table_folder(file), audio=audio, columns=columns, scale=scale, seed=seed
    )


def draft_of_table(
    table: pd.DataFrame,
    file: Path,
    folder: Path,
    *,
    audio: Path | None = None,
    columns: Mapping[str, str] | None = None,
    scale: tuple[float, float] | None = None,
    seed: int = 0,
) -> Draft:
    """Check a table of text cells, find its audio and split it.

    Messages call the table `file`, and its relative paths start from `folder`.
    """
    named = with_manifest_names(table, columns or {}, file)
    table = named.table
    if "path" not in table and "id" in table and audio:
        table["path"] = table["id"]
    if "path" not in table:
        raise UserError(
            f"{file} has no column of audio files; its header has: {', '.join(table)[:300]}. "
            "Name it with --column path=NAME."
        )
    if table.empty:
        raise UserError(f"{file} has a header but no clips. Add one row for each clip.")
    if "split" in table:
        table["split"], test_sets = splits_and_test_sets(table["split"])
        table["test_set"] = table["test_set"].fillna(test_sets) if "test_set" in table else test_sets
    clips = typed_clips(table, file, _scale(scale))
    draft = Draft(clips.assign(id=_ids(clips)), [file], named.notes + _label_notes(clips), has_rows=True)
    draft.drop(clips["path"].isna(), "the row names no audio file")
    if audio:
        _find_audio(draft, audio)
    else:
        draft.clips = draft.clips.assign(path=absolute_paths(draft.clips["path"], folder))
    _refuse_repeats(table, draft.clips, file)
    draft.clips = samples_as_seconds(draft.clips, named.times, file)
    if reason := misfit(draft.clips):
        raise UserError(
            f"{file}, {reason}. If the times are not seconds, name their unit, such as "
            "--column start_ms=NAME --column end_ms=NAME (or start_samples and end_samples). "
            f"If the files are cut already, give --column start={NO_COLUMN}."
        )
    draft.complete_split(seed)
    if others := [
        name for name in clips if name not in (*USUAL_NAMES, *PART_COLUMNS, SCALE_COLUMN, "synthetic")
    ]:
        draft.notes.append(f"Columns kept without a role: {', '.join(others)[:300]}.")
    if "speaker" not in clips:
        draft.notes.append("If a column tells who speaks, name it with --column speaker=NAME.")
    return draft


def _scale(bounds: tuple[float, float] | None) -> Scale | None:
    try:
        return Scale(*bounds) if bounds else None
    except ValueError as error:
        raise UserError(
            "--scale needs the lowest rating and then the highest, such as `--scale 1 7`."
        ) from error


def _label_notes(clips: pd.DataFrame) -> list[str]:
    labels = clips[clips.columns.intersection(DEFAULT_TARGETS)]
    if not labels.count().sum():
        return [f"No ratings were found. Name their columns like --column {DEFAULT_TARGETS[0]}=NAME."]
    notes = [
        f"{target} is empty in {count:,} of {len(labels):,} rows."
        for target, count in labels.isna().sum().items()
        if count
    ]
    if SCALE_COLUMN not in clips and labels.min().min() >= 0:
        notes.append("No rating is negative. If the scale is not -1 to 1, give it, such as `--scale 0 1`.")
    return notes


def _ids(clips: pd.DataFrame) -> pd.Series:
    """The table's own, or else as much of the file's name, speaker and segment as tells the rows apart."""
    names = clips["path"].str.replace("\\", "/")
    segments = pd.Series("", index=clips.index)
    if "start" in clips or "end" in clips:
        bounds = clips.reindex(columns=["start", "end"]).astype("str").fillna("")
        segments = ("@" + bounds["start"] + "-" + bounds["end"]).replace("@-", "")
    if CHANNEL in clips:
        segments += ("#" + clips[CHANNEL].astype("str").str.removesuffix(".0")).fillna("")
    ids = without_suffix(names) + segments
    ids = ids.mask(ids.duplicated(keep=False), names + segments)
    if "speaker" in clips and ids.dropna().duplicated().any():
        ids = (clips["speaker"] + "/").fillna("") + without_suffix(names) + segments
    return clips["id"].fillna(ids) if "id" in clips else ids


def _refuse_repeats(table: pd.DataFrame, clips: pd.DataFrame, file: Path) -> None:
    if "id" in table:
        problem = "is also in an earlier row. Give each clip one row, or use --column speaker=id."
        refuse_rows(table, clips["id"].duplicated() & table["id"][clips.index].notna(), "id", file, problem)
    is_repeat = clips.duplicated(clips.columns.intersection(["path", *PART_COLUMNS]).tolist())
    problem = (
        "is the same audio as an earlier row's. Give each clip one row, with the mean of its raters; "
        "for segments, use --column start=NAME --column end=NAME."
    )
    refuse_rows(table, is_repeat, "path", file, problem)


def _find_audio(draft: Draft, audio: Path) -> None:
    clips = draft.clips
    speakers = clips["speaker"].fillna("").tolist() if "speaker" in clips else [""] * len(clips)
    matches = list(map(AudioFolder(audio, speakers).matches, clips["path"].tolist(), speakers))
    counts = pd.Series([len(found) for found in matches], index=clips.index)
    paths = pd.Series([found[0] if found else None for found in matches], index=clips.index, dtype="str")
    by_speaker = "" if "speaker" in clips else ", or if the folders are speakers use --column speaker=NAME"
    draft.drop(
        counts > 1, f"several files under --audio have this name; put its folder before it{by_speaker}"
    )
    draft.drop(counts[draft.clips.index] == 0, "no file under --audio has this name")
    draft.clips = draft.clips.assign(path=paths[draft.clips.index])
