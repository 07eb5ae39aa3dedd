"""Finding audio files: those under a folder, and one whose accents are stored in another form."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from evenvoice.corpora import ffmpeg, sndfile
from evenvoice.locations import is_on_disk
from evenvoice.object_storage import Url, names_under

USUAL_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aif", ".aiff", ".sph")
RARER_SUFFIXES = (
    *(".aifc", ".au", ".bwf", ".caf", ".mp2", ".mpga", ".nist", ".oga", ".rf64", ".snd", ".w64", ".wave"),
    *(".3g2", ".3ga", ".3gp", ".3gpp", ".aac", ".ac3", ".amr", ".ape", ".awb", ".m4b", ".mka", ".spx"),
    *(".weba", ".wma", ".wv", ".asf", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".ogv", ".webm", ".wmv"),
    # Most of these cannot be read. They are found all the same, so that each is listed with its reason.
    *(".alaw", ".ds2", ".dss", ".dvf", ".flv", ".g722", ".g729", ".gsm", ".mpeg", ".mpg", ".msv", ".mts"),
    *(".pcm", ".ra", ".shn", ".silk", ".tta", ".ulaw", ".voc", ".vox", ".wv1", ".wv2"),
)
AUDIO_SUFFIXES = (*USUAL_SUFFIXES, *RARER_SUFFIXES)
_ANY_SUFFIX = re.compile(r"\.\d*[A-Za-z]\w*$")


def audio_files(folder: Path) -> list[str]:
    """Sorted paths from `folder`, at any depth and through links, without hidden files and folders."""
    if isinstance(folder, Url):
        names = (name for name in names_under(folder) if "/." not in f"/{name}")
        return sorted(name for name in names if name.lower().endswith(AUDIO_SUFFIXES))
    found: list[str] = []

    def visit(place: str, prefix: str, ancestors: frozenset[tuple[int, int]]) -> None:
        status = os.stat(place)  # noqa: PTH116
        if (identity := (status.st_dev, status.st_ino)) in ancestors:
            return
        for entry in list(os.scandir(place)):
            if entry.name[0] == "." or entry.name == "lost+found":
                continue
            if entry.is_dir():
                visit(entry.path, f"{prefix}{entry.name}/", ancestors | {identity})
            elif _is_audio(entry):
                found.append(prefix + entry.name)

    visit(str(folder), "", frozenset())
    return sorted(found)


def as_on_disk(path: Path) -> Path:
    """The path, or if it is missing that of a file whose name differs only in how its accents are stored.

    macOS stores `ü` as a letter and an accent (NFD), while a keyboard types one character (NFC).
    """
    return (is_on_disk(path) and _found(path, _names_by_normal_form)) or path


def all_as_on_disk(paths: pd.Series) -> pd.Series:
    """`as_on_disk` for many paths. Only those with accents are looked for."""
    names_in = cache(_names_by_normal_form)
    respelled = {
        path: str(found)
        for path in paths[paths.str.contains(r"[^\x00-\x7f]")].unique()
        if normalize("NFC", path) != normalize("NFD", path) and (found := _found(Path(path), names_in))
    }
    return paths.map(respelled).astype("str").fillna(paths) if respelled else paths


def _found(path: Path, names_in: Callable[[Path], dict[str, str]]) -> Path | None:
    if os.path.lexists(path):
        return path
    if path == path.parent or not (folder := _found(path.parent, names_in)):
        return None
    if os.path.lexists(folder / path.name):
        return folder / path.name
    name = names_in(folder).get(normalize("NFC", path.name))
    return folder / name if name else None


def _names_by_normal_form(folder: Path) -> dict[str, str]:
    with suppress(OSError):
        return {normalize("NFC", path.name): path.name for path in sorted(folder.iterdir())}
    return {}


def _is_audio(entry: os.DirEntry) -> bool:
    """By the suffix, or by the first bytes of a file that has none, such as a browser's upload."""
    if entry.name.lower().endswith(AUDIO_SUFFIXES):
        return True
    if entry.is_file() and not _ANY_SUFFIX.search(entry.name):
        with suppress(OSError), Path(entry).open("rb") as file:
            head = file.read(64)
            return bool(ffmpeg.format_of(head) or re.match(sndfile.SIGNATURE, head, re.DOTALL))
    return False
