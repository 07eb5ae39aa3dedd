"""From a corpus as it was published, or a user's own table, to a manifest."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evenvoice import register
from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.importers.calling import call_importer
from evenvoice.corpora.importers.draft import DROPPED_COLUMNS, Draft
from evenvoice.corpora.importers.next_run import next_run, why_no_run
from evenvoice.corpora.importers.summary import Imported, overlap_notes, summarise
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.lengths import clip_lengths
from evenvoice.corpora.manifest import speakers_in_several_splits
from evenvoice.corpora.scales import SCALE_COLUMN, scale_column
from evenvoice.corpora.tables import read_table
from evenvoice.corpora.times import time_role
from evenvoice.errors import UserError
from evenvoice.locations import Location, located
from evenvoice.object_storage import URL_STARTS, Url
from evenvoice.plugins import load_plugins
from evenvoice.store.atomic import replacing
from evenvoice.store.outputs import Layout, mostly_shared, refuse_lost_columns, require_writable
from evenvoice.store.tables import write_csv

FIRST_COLUMNS = (
    "id",
    "path",
    "speaker",
    "gender",
    "split",
    "test_set",
    *DEFAULT_TARGETS,
    SCALE_COLUMN,
    "start",
    "end",
)


def import_corpus(
    kind: str,
    root: Location,
    out: str | Path,
    *,
    plugins: str | Path | Sequence[str | Path] = (),
    **options: Any,
) -> Imported:
    """Write the manifest of the corpus or table at `root` to `out`, a .csv or .parquet file.

    The options are the command's, and each importer takes its own: `audio`, `also`, `columns`, `scale`,
    `targets`, `pattern`, `join`, `encoding`, `split`, `min_clips` and `seed`. A table may be a DataFrame.
    `plugins` names the files or modules that register your own importers, whose keywords are options too.
    Printing the result gives the command's summary.
    """
    if plugins:
        load_plugins(plugins)
    importer = register.importer[kind]
    out = Path(out).expanduser()
    if out.suffix.lower() not in (".csv", ".parquet") or out.is_dir():
        raise UserError(
            f"--out {out} is not the name of a .csv or .parquet file. Give one, such as manifest.csv."
        )
    dropped_path = out.with_suffix(".dropped.csv")
    source = located(root).absolute() if importer.traits["from_file"] else _folder(root)
    if isinstance(source, Url) and importer.is_built_in and kind not in ("table", "folder"):
        raise UserError(
            f"{source} must be on a disk for `import {kind}`. Import it there, and then point the manifest "
            "at the bucket with `evenvoice import table MANIFEST --audio URL`."
        )
    folders = {name: _folder(options[name]) for name in ("audio", "also") if options.get(name)}
    draft = call_importer(importer, source, options | folders)
    require_writable({out: _MANIFEST, dropped_path: _DROPPED}, draft.sources)

    sizes = draft.drop_absent_audio()
    _drop_queries_of_strangers(draft)
    _refuse_unusable(draft, source, lacks_audio=kind in ("table", "kaldi") and not options.get("audio"))
    lengths = clip_lengths(draft.clips, sizes[draft.clips.index])
    manifest, dropped = _tidied(draft.clips), draft.dropped
    if out.exists() and out.stat().st_size:
        earlier = read_table(out)
        _refuse_other_clips(out, earlier, manifest)
        refuse_lost_columns(
            out, _lost_columns(earlier, manifest, source if kind == "table" else None, options)
        )
    _write(manifest, out)
    if len(dropped):
        write_csv(dropped, dropped_path)
    else:
        dropped_path.unlink(missing_ok=True)

    notes = [*lengths.notes, *draft.notes, *overlap_notes(manifest, draft.is_published)]
    obstacle = why_no_run(draft, manifest)
    return Imported(
        manifest=manifest,
        path=out,
        splits=summarise(draft.clips, lengths.seconds),
        hours_are_estimated=lengths.is_estimate,
        dropped=dropped,
        dropped_path=dropped_path,
        shared_speakers=speakers_in_several_splits(manifest),
        notes=[*notes, obstacle] if obstacle else notes,
        agreement=draft.agreement,
        next_command=[] if obstacle else next_run(draft, manifest, out),
    )


def _folder(path: Location) -> Path:
    folder = located(path).resolve()
    if not folder.is_dir():
        advice = "For a table of clips, use `import table`." if folder.exists() else "Check the path."
        raise UserError(f"{folder} is not a folder. {advice}")
    return folder


def _drop_queries_of_strangers(draft: Draft) -> None:
    clips = draft.clips.reindex(columns=["speaker", "split"])
    enrolled = clips["speaker"][clips["split"] == "enroll"].dropna().unique()
    if len(enrolled):
        draft.drop(
            (clips["split"] == "query") & ~clips["speaker"].isin(enrolled), "the speaker is not enrolled"
        )


def _refuse_unusable(draft: Draft, source: Path, lacks_audio: bool) -> None:
    clips = draft.clips
    if clips.empty:
        lines = [f"{source} gives no usable clip, so nothing was written."]
        for reason, rows in draft.dropped.groupby("reason", sort=False):
            example = rows["path"].astype("str").fillna(rows["id"].astype("str")).iloc[0]
            lines.append(f"{len(rows):,} dropped, such as {example}: {reason}.")
        if lacks_audio:
            lines.append("If the audio is elsewhere, give its folder with --audio.")
        raise UserError("\n".join(lines))
    if len(repeated := clips["id"][clips["id"].duplicated()]):
        first, second = clips["path"][clips["id"] == repeated.iloc[0]].iloc[:2]
        raise UserError(
            f"{source} has two clips called {repeated.iloc[0]!r}: {first} and {second}. Remove or rename one."
        )


def _tidied(clips: pd.DataFrame) -> pd.DataFrame:
    columns = [name for name in dict.fromkeys([*FIRST_COLUMNS, *clips]) if name in clips]
    return clips[columns].dropna(axis="columns", how="all").sort_values("id", ignore_index=True)


def _is_imported(path: Path) -> bool:
    """Whether the columns are in the order that an import gives, and the paths are absolute."""
    table = read_table(path)
    first = [name for name in FIRST_COLUMNS if name in table]
    is_tidy = first[:2] == ["id", "path"] and list(table)[: len(first)] == first
    return is_tidy and bool(table["path"].str.startswith(("/", *URL_STARTS)).all())


_MANIFEST = Layout("manifest", _is_imported)
_DROPPED = Layout.of_csv("list of dropped rows", lambda columns: columns == DROPPED_COLUMNS)


def _refuse_other_clips(out: Path, earlier: pd.DataFrame, manifest: pd.DataFrame) -> None:
    """A manifest written by hand looks like an imported one, so only one of the same clips is replaced."""
    # They keep their ids and file names if the corpus has moved.
    names = (
        clips["id"] + "/" + clips["path"].str.replace(".*/", "", regex=True) for clips in (earlier, manifest)
    )
    if not (mostly_shared(earlier["path"], manifest["path"]) or mostly_shared(*names)):
        raise UserError(
            f"{out} would be overwritten, but it lists other clips. Move or remove it, or give another --out."
        )


def _lost_columns(
    earlier: pd.DataFrame, manifest: pd.DataFrame, table: Path | None, options: dict[str, Any]
) -> list[str]:
    """What an import makes itself is not lost, nor a role that `--column` names, nor a source's column."""
    kept = {*manifest, "split", SCALE_COLUMN, *map(scale_column, earlier)}
    for role in map(column_name, options.get("columns") or ()):
        kept |= {told[0], "end"} if (told := time_role(role)) else {role}
    lost = [name for name in earlier if name not in kept]
    if lost and table and table.is_file():
        given = read_table(table, encoding=options.get("encoding"))
        return [name for name in lost if name not in given and name.removeprefix("table_") not in given]
    return lost


def _write(manifest: pd.DataFrame, out: Path) -> None:
    if out.suffix.lower() == ".csv":
        return write_csv(manifest, out)
    with replacing(out) as draft:
        manifest.to_parquet(draft, index=False)
