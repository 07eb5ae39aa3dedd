"""A folder with a subfolder for each speaker, which may lie within a subfolder for each split."""

from pathlib import Path
from typing import Unpack

import pandas as pd

from evenvoice import register
from evenvoice.corpora.columns import USUAL_NAMES
from evenvoice.corpora.importers.draft import Draft
from evenvoice.corpora.importers.layouts import audio_table, first_part, folder_splits, is_original_of_a_copy
from evenvoice.corpora.importers.table import TableOptions, draft_of_table
from evenvoice.corpora.importers.table_additions import name_columns
from evenvoice.corpora.manifest import SPLITS
from evenvoice.corpora.spellings import speaker_names, splits_and_test_sets
from evenvoice.errors import UserError
from evenvoice.locations import all_located, is_on_disk


@register.importer("folder")
def import_folder(root: Path, **options: Unpack[TableOptions]) -> Draft:
    """`SPEAKER/**/CLIP`, split by speaker, or `SPLIT/SPEAKER/**/CLIP`.

    With a `pattern` or a table to `join`, the list of files goes on as `import table`'s table does.
    """
    pattern = options.get("pattern")
    is_described = bool(pattern or all_located(options.get("join", ())))
    if not is_described and any(map(options.get, ("columns", "scale", "targets"))):
        raise UserError(
            "--column, --scale and --target need columns, which --pattern or --join gives a folder."
        )
    files = audio_table(root)
    if files.empty:
        raise UserError(
            f"{root} holds no audio files. Give the folder that has a subfolder for each speaker."
        )
    is_original = is_original_of_a_copy(files)
    originals, files = files[is_original].rename(columns={"name": "id"}), files[~is_original]
    names = files["name"]
    ids = files["stem"].mask(files["stem"].duplicated(keep=False), names)
    clips = pd.DataFrame({"id": ids, "path": files["path"]})
    is_nested = names.str.contains("/", regex=False)
    splits, test_sets = folder_splits(first_part(names))
    # A name such as `dev_2` may be a speaker's, unless all the folders name splits and one is for training.
    if not (splits[is_nested].isin(SPLITS).all() and splits[is_nested].eq("train").any()):
        splits, test_sets = splits_and_test_sets(first_part(names))
    is_split = splits.isin(SPLITS) & is_nested
    others = first_part(names)[is_nested & ~is_split]
    # Val and Dev may be speakers.
    if len(others) and len(certain := first_part(names)[is_split & (splits != "valid")]):
        raise UserError(
            f"{root} has the split folder {certain.iloc[0]!r} beside {others.iloc[0]!r}, which names no "
            f"split. Name every folder there {', '.join(SPLITS)}, or every folder after a speaker."
        )
    if has_splits := bool(is_split.any() and others.empty):
        clips = clips.assign(split=splits.where(is_nested), test_set=test_sets.where(is_nested))
        names = names.str.replace(r"^[^/]*/", "", regex=True)
    has_speaker = names.str.contains("/", regex=False)
    draft = Draft(clips.assign(speaker=speaker_names(first_part(names).where(has_speaker))))
    if is_described:
        table = draft.clips.assign(path=files["name"]).dropna(axis="columns", how="all")
        if pattern and "speaker" in name_columns(pattern):
            # The folders are then something else, such as emotions or sessions.
            table = table.drop(columns="speaker", errors="ignore")
        draft = draft_of_table(table.set_axis(range(1, len(table) + 1)), root, root, **options)
        # With only speakers and their genders, it is a corpus for speaker search.
        draft.needs_labels = not set(draft.clips) <= set(USUAL_NAMES)
    else:
        if has_speaker.any():
            draft.drop(~has_speaker, "the file is in no speaker's folder")
        draft.complete_split(options.get("seed", 0))
    draft.list_dropped(originals[["id", "path"]], "a file of the same name in a usual format is taken for it")
    if unheard := _folders_without_audio(root, files["name"], depth=2 if has_splits else 1):
        draft.notes.append(f"These folders hold no file in a known audio format: {', '.join(unheard)[:300]}.")
    return draft


def _folders_without_audio(root: Path, names: pd.Series, depth: int) -> list[str]:
    if not is_on_disk(root):
        return []
    heard = set(names.str.replace(rf"^((?:[^/]*/){{{depth}}}).*", r"\1", regex=True).unique())
    folders = (str(path.relative_to(root)) for path in root.glob("[!.]*/" * depth))
    return sorted(name for name in folders if f"{name}/" not in heard)
