"""The audio files under a folder."""

import os
from pathlib import Path

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aif", ".aiff", ".sph")


def audio_files(folder: Path) -> list[str]:
    """Sorted paths from `folder`, at any depth and through links, without hidden files and folders."""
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
            elif entry.name.lower().endswith(AUDIO_SUFFIXES):
                found.append(prefix + entry.name)

    visit(str(folder), "", frozenset())
    return sorted(found)
