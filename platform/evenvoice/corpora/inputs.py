"""The clips that a command's arguments name: audio files, folders, manifests and DataFrames, mixed freely."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pandas as pd

from evenvoice.corpora.files import USUAL_SUFFIXES, as_on_disk, audio_files
from evenvoice.corpora.manifest import read_manifest
from evenvoice.corpora.pipes import is_pipe, save_pipe
from evenvoice.corpora.targets import Targets
from evenvoice.errors import UserError
from evenvoice.locations import Locations, NamedFrame, all_located
from evenvoice.object_storage import find_objects, is_url

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".xlsx", ".xls", ".ods")

_WAY_OUT = "Name audio files, folders of them, or manifests."


def gather_clips(
    inputs: Locations, encoding: str | None = None, targets: Targets | None = None
) -> pd.DataFrame:
    """One table like `read_manifest`'s: sorted by id, with absolute paths. No audio file is opened.

    A file's id is its path as given. In a folder, an id is the folder's name and the path within it;
    folders of one name go by their paths as given. A clip that is named twice under one id counts once.
    A pipe is saved to a temporary file, which lasts until the program ends. The columns of any `targets`
    are read as labels.
    """
    paths = list(dict.fromkeys(map(as_on_disk, all_located(inputs))))
    if not paths:
        raise UserError(f"No clip is given. {_WAY_OUT}")
    folders: list[Path] = []
    manifests: list[Path] = []
    files: list[Path] = []
    objects = find_objects(filter(is_url, map(str, paths)))
    for path in paths:
        if isinstance(path, NamedFrame):
            manifests.append(path)
        elif str(path) not in objects and path.is_dir():
            folders.append(path)
        elif str(path) not in objects and not path.exists():
            raise UserError(f"There is no file or folder {path}. {_WAY_OUT}")
        else:
            (manifests if is_manifest(path) else files).append(path)
    names = pd.Series([Path(os.path.abspath(str(folder))).name for folder in folders])  # noqa: PTH100
    loose = [(str(file), str(_saved(file) if is_pipe(file) else file.absolute())) for file in files]
    for folder, name, is_shared in zip(folders, names, names.duplicated(keep=False), strict=True):
        loose += _folder_clips(folder, str(folder) if is_shared else name)
    named, categories = (targets.names, list(targets.classes)) if targets else ([], [])
    tables = [read_manifest(manifests, encoding, targets=named, categories=categories)] if manifests else []
    if loose:
        tables.append(_table(loose))
    clips = pd.concat(tables)
    if len(doubled := clips["id"][clips["id"].duplicated()]):
        first, second = clips["path"][clips["id"] == doubled.iloc[0]].iloc[:2]
        raise UserError(
            f"The id {doubled.iloc[0]!r} is given twice: for {first} and for {second}. "
            "Leave one out, or list the clips in a manifest with an id each."
        )
    return clips.sort_values("id", ignore_index=True)


def is_manifest(path: Path) -> bool:
    return isinstance(path, NamedFrame) or path.suffix.lower() in MANIFEST_SUFFIXES


def _saved(pipe: Path) -> Path:
    folder = tempfile.mkdtemp(prefix="evenvoice-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return save_pipe(pipe, Path(folder, pipe.name))


def _folder_clips(folder: Path, name: str) -> list[tuple[str, str]]:
    found, root = audio_files(folder), folder.absolute()
    if not found:
        raise UserError(
            f"The folder {folder} holds no audio file ({', '.join(USUAL_SUFFIXES)} and others). {_WAY_OUT}"
        )
    return [(f"{name}/{file}", f"{root}/{file}") for file in found]


def _table(clips: list[tuple[str, str]]) -> pd.DataFrame:
    try:
        return pd.DataFrame(clips, columns=["id", "path"], dtype="str").drop_duplicates()
    except UnicodeEncodeError as error:
        raise UserError(f"The file name {error.object!r} is not UTF-8. Rename the file.") from error
