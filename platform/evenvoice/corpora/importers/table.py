"""A user's own table of clips and ratings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict, Unpack

import pandas as pd

from evenvoice import register
from evenvoice.corpora.columns import KNOWN_NAMES, USUAL_NAMES, role_of, set_aside
from evenvoice.corpora.importers.draft import Draft
from evenvoice.corpora.importers.layouts import without_suffix
from evenvoice.corpora.importers.raters import clip_numbers, combine_raters
from evenvoice.corpora.importers.table_additions import joined, with_name_columns
from evenvoice.corpora.importers.table_audio import AudioFolder
from evenvoice.corpora.importers.table_columns import (
    NO_COLUMN,
    RATER,
    NamedTable,
    chosen_columns,
    rater_columns,
    with_manifest_names,
)
from evenvoice.corpora.importers.table_targets import (
    Bounds,
    GivenTargets,
    TableTargets,
    label_notes,
    trained_targets,
)
from evenvoice.corpora.labels import label_columns
from evenvoice.corpora.manifest import CHANNEL, PART_COLUMNS, absolute_paths, typed_clips
from evenvoice.corpora.scales import SCALE_COLUMN, scale_column
from evenvoice.corpora.spellings import splits_and_test_sets
from evenvoice.corpora.tables import read_table, refuse_rows, table_folder
from evenvoice.corpora.times import Times, misfit, samples_as_seconds
from evenvoice.errors import UserError
from evenvoice.locations import Locations, all_located

_RATERS = f"If each row is one rater's, name their column with --column {RATER}=NAME."

type Columns = Mapping[str, str | Sequence[str]]


class TableOptions(TypedDict, total=False):
    """The options of every importer whose clips come as a table."""

    columns: Columns
    """Such as `{"path": "File"}`."""
    scale: Bounds
    """The lowest and the highest possible rating."""
    targets: GivenTargets
    pattern: str
    join: Locations
    encoding: str
    seed: int


@register.importer("table", from_file=True)
def import_table(file: Path, *, audio: Path | None = None, **options: Unpack[TableOptions]) -> Draft:
    """The files are looked for by name under `audio`, or else at their paths from the table's folder."""
    chosen = chosen_columns(options.get("columns") or {})
    named = [name for names in chosen.values() for name in (names, *names.split(","))]
    table = read_table(file, likely=[*KNOWN_NAMES, *named], encoding=options.get("encoding"))
    return draft_of_table(table, file, table_folder(file), audio=audio, **options)


def draft_of_table(
    table: pd.DataFrame,
    file: Path,
    folder: Path,
    *,
    audio: Path | None = None,
    **options: Unpack[TableOptions],
) -> Draft:
    """Check a table of text cells, find its audio, give each clip one row, and split it.

    Messages call the table `file`, and its relative paths start from `folder`.
    """
    if table.empty:
        raise UserError(f"{file} has a header but no clips. Add one row for each clip.")
    chosen = chosen_columns(options.get("columns") or {})
    others = all_located(options.get("join", ()), "the DataFrame to join")
    draft = Draft(table, [file, *others], has_rows=True, needs_labels=True)
    is_misfit = pd.Series(False, table.index)
    if pattern := options.get("pattern"):
        table, is_misfit = with_name_columns(table, pattern, chosen, file)
    for other in others:
        table, note = joined(table, other, chosen, options.get("encoding"))
        draft.notes.append(note)
    if others:
        # A faulty cell may now come from any of them. Messages count the first one's rows.
        file = Path(f"{file} (joined with {' and '.join(other.name for other in others)})")

    panels = {target: table[names] for target, names in rater_columns(table, chosen, file).items()}
    in_use = [own for own in chosen if chosen[own] != NO_COLUMN]
    wanted = TableTargets.of(options.get("scale"), options.get("targets", ()), in_use)
    wanted = wanted.with_kinds_of(panels)
    typed_panels = {target: wanted.typed_panel(target, panel, file) for target, panel in panels.items()}
    named = _named(table, chosen, panels, file, has_audio_folder=bool(audio))
    wanted, table = wanted.found_in(named.table, file), named.table
    clips = typed_clips(wanted.stated_in(table), file, wanted.scale, list(wanted.own_scales))
    has_rater_rows = chosen.get(RATER, NO_COLUMN) != NO_COLUMN
    draft.clips = clips.assign(id=_ids_of_rater_rows(clips) if has_rater_rows else _ids(clips))
    draft.targets = trained_targets(clips, list(wanted.own_scales))
    draft.notes += named.notes

    draft.drop(is_misfit, "the file's name does not fit --pattern")
    draft.drop(draft.clips["path"].isna(), "the row names no audio file")
    if audio:
        _find_audio(draft, audio)
    else:
        draft.clips = draft.clips.assign(path=absolute_paths(draft.clips["path"], folder))
    combine_raters(draft, typed_panels, has_rater_rows, file)
    _refuse_repeats(table, draft.clips, file)
    draft.clips = _with_checked_times(draft.clips, named.times, file)
    draft.notes += label_notes(draft.clips, draft.targets)
    draft.complete_split(options.get("seed", 0))
    draft.notes += _column_notes(draft.clips, draft.targets)
    return draft


def _named(
    table: pd.DataFrame,
    chosen: Mapping[str, str],
    panels: Mapping[str, pd.DataFrame],
    file: Path,
    has_audio_folder: bool,
) -> NamedTable:
    """With a manifest's names. A target with a column for each rater is an empty column so far."""
    table = table.drop(columns=[name for panel in panels.values() for name in panel])
    table = set_aside(table, [name for name in table if (role_of(name) or name) in panels])
    table = table.assign(**dict.fromkeys(panels, pd.Series(index=table.index, dtype="str")))
    named = with_manifest_names(table, {own: chosen[own] for own in chosen if own not in panels}, file)
    table = named.table
    if "path" not in table and "id" in table and has_audio_folder:
        table["path"] = table["id"]
    if "path" not in table:
        raise UserError(
            f"{file} has no column of audio files; its header has: {', '.join(table)[:300]}. "
            "Name it with --column path=NAME."
        )
    if "split" in table:
        table["split"], test_sets = splits_and_test_sets(table["split"])
        table["test_set"] = table["test_set"].fillna(test_sets) if "test_set" in table else test_sets
    return named


def _with_checked_times(clips: pd.DataFrame, times: Times, file: Path) -> pd.DataFrame:
    clips = samples_as_seconds(clips, times, file)
    if reason := misfit(clips):
        raise UserError(
            f"{file}, {reason}. If the times are not seconds, name their unit, such as "
            "--column start_ms=NAME --column end_ms=NAME (or start_samples and end_samples). "
            f"If the files are cut already, give --column start={NO_COLUMN}."
        )
    return clips


def _column_notes(clips: pd.DataFrame, targets: Sequence[str]) -> list[str]:
    labels = [*targets, *label_columns(clips)]
    known = {*USUAL_NAMES, *PART_COLUMNS, SCALE_COLUMN, "synthetic", *labels, *map(scale_column, labels)}
    others = [name for name in clips if name not in known]
    notes = [f"Columns kept without a role: {', '.join(others)[:300]}."] if others else []
    return notes + ["If a column tells who speaks, name it with --column speaker=NAME."] * (
        "speaker" not in clips
    )


def _ids_of_rater_rows(rows: pd.DataFrame) -> pd.Series:
    """An `id` that differs between a clip's rows names the rating, and not the clip."""
    clips = clip_numbers(rows, "speaker")
    if "id" in rows and (rows["id"].groupby(clips).nunique() > 1).any():
        rows = rows.drop(columns="id")
    return clips.map(_ids(rows.groupby(clips).first()))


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
        problem = f"is also in an earlier row. Give each clip one row, or use --column speaker=id. {_RATERS}"
        refuse_rows(table, clips["id"].duplicated() & table["id"][clips.index].notna(), "id", file, problem)
    is_repeat = clips.duplicated(clips.columns.intersection(["path", *PART_COLUMNS]).tolist())
    problem = (
        f"is the same audio as an earlier row's. Give each clip one row. {_RATERS} "
        "For segments, use --column start=NAME --column end=NAME."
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
