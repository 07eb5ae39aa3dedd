"""What every decoder offers: an opened file, or the reason why there is none."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any

import numpy as np

BLOCK_FRAMES = 1 << 18
UNKNOWN_LENGTH = 2**63 - 1
"""The frames that libsndfile reports for a file that does not declare them."""
TRUNCATED = "the file is truncated; copy it again"
SILENT, NO_SPEECH = "the clip is silent", "no speech was found in it"
NOTHING_TO_RATE = SILENT, NO_SPEECH
HOW_TO_CONVERT = "convert it with `ffmpeg -i INPUT OUTPUT.flac`"
DAMAGED = f"the file is truncated, damaged or in a rare codec; if it plays, {HOW_TO_CONVERT}"

Blocks = Generator[np.ndarray, None, None]


class BadClip(Exception):
    """A fault in a file's content. The message is the reason, without the path."""


@dataclass(frozen=True, kw_only=True)
class Sound:
    rate: int
    channels: int
    frames: int
    blocks: Callable[[int, int], Blocks]
    """Frames × channels in float32, from a first frame until at least a last one, or the file's end."""
    slack: int = 0
    """How many of the `frames` a whole file may lack."""
    measured: "Callable[[], Sound] | None" = None
    """Where `frames` is a guess, or 0 for want of one, this decodes the file to give its true length."""
    subtype: str = ""
    """libsndfile's name for the kind of samples, such as `FLOAT`."""


def starting_at(first: int, blocks: Iterable[np.ndarray]) -> Blocks:
    """The blocks without their `first` frames, for a decoder that cannot seek."""
    for block in blocks:
        if first < len(block):
            yield block[first:]
        first = max(first - len(block), 0)


def once_a_file[Found](examine: Callable[..., Found], most_files: int = 1024) -> Callable[..., Found]:
    """Remembers what a pass over a whole file found until the file changes, because each segment asks."""

    @lru_cache(maxsize=most_files)
    def remembered(version: tuple[int, ...], *arguments: Any) -> Found:
        return examine(*arguments)

    @wraps(examine)
    def ask(path: Path, *arguments: Any) -> Found:
        status = path.stat()
        return remembered((status.st_ino, status.st_size, status.st_ctime_ns), path, *arguments)

    return ask
