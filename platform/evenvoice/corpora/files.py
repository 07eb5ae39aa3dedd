"""The audio files under a folder."""

import os
from pathlib import Path

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aif", ".aiff", ".sph")


def audio_files(folder: Path) -> list[str]:
    """Sorted paths from `folder`, at any depth, without hidden files and folders."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        prefix = os.path.relpath(parent, folder) + "/" if parent != str(folder) else ""
        found += [prefix + name for name in names if name[0] != "." and name.lower().endswith(AUDIO_SUFFIXES)]
    return sorted(found)
