"""Where an MP3 file's frames lie, so that a segment costs as little late in a recording as early.

The decoder finds a place by walking from the file's start, which for each turn of a podcast would take longer
than rating it. So the file is walked once, and the decoder gets an excerpt. A decoder that stayed open would
remember its way too, but its rounding depends on what it has read before.
"""

import io
import os
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from evenvoice.corpora.sound import once_a_file

# By the header's bit rate index, for frames of 1,152 samples and of 576.
_KILOBITS = {
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_LAYER_3 = b"\xff\xe2", b"\xff\xe3", b"\xff\xf2", b"\xff\xf3", b"\xff\xfa", b"\xff\xfb"
_FRAMES_A_MARK = 64
# No frame has this many times the bits of another.
_STRETCH = 64


def excerpt_of(path: Path, rate: int, first: int, last: int, is_tagged: bool) -> tuple[io.BytesIO, int]:
    """A file with the samples from `first` to `last`, and how many of the samples before them it lacks.

    It keeps the first frame, which may be the tag that says how much of the start is the encoder's delay.
    """
    marks, step = _marks(path, rate), _FRAMES_A_MARK * _frame_samples(rate)
    passed, beyond = max(min(first // step, len(marks) - 1), 0), last // step + 2
    with path.open("rb") as file:
        skip_id3_tags(file)
        size = os.fstat(file.fileno()).st_size - file.tell()
        head = file.read(marks[0] - file.tell()) if passed else b""
        file.seek(marks[passed] if passed else file.tell())
        content = head + file.read(marks[beyond] - file.tell() if beyond + 1 < len(marks) else -1)
    # The decoder complains if the size is not the tag's. Without a tag, it guesses the length from the size.
    return _Excerpt(content, size if is_tagged else _STRETCH * size), passed * step


class _Excerpt(io.BytesIO):
    """It claims a size that may be far more than its content's."""

    def __init__(self, content: bytes, claimed: int) -> None:
        super().__init__(content)
        self._held, self._claimed = len(content), claimed

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return super().seek(self._claimed + offset) if whence == os.SEEK_END else super().seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        """The decoder looks for a tag at the very end, and would not seek if that read failed."""
        if self.tell() <= self._held:
            return super().readinto(buffer)
        buffer[:] = bytes(len(buffer))
        return len(buffer)


@once_a_file
def _marks(path: Path, rate: int) -> list[int]:
    """The byte at which the second frame starts, and every 64th after it, until anything else turns up."""
    samples, marks = _frame_samples(rate), list[int]()
    with path.open("rb") as file:
        skip_id3_tags(file)
        for frame in count():
            header = file.read(3)
            kilobits = len(header) == 3 and header[:2] in _LAYER_3 and _KILOBITS[samples][header[2] >> 4]
            if not kilobits:
                break
            if frame % _FRAMES_A_MARK == 1:
                marks.append(file.tell() - 3)
            padding = header[2] >> 1 & 1
            file.seek(125 * samples * kilobits // rate + padding - 3, os.SEEK_CUR)
    return marks


def _frame_samples(rate: int) -> int:
    return 1152 if rate >= 32_000 else 576


def skip_id3_tags(file: BinaryIO) -> None:
    """Moves to what follows them. libsndfile cannot skip a large one, such as a cover picture, in a pipe."""
    while (header := file.read(10)).startswith(b"ID3"):
        file.seek(sum(byte << 7 * place for place, byte in enumerate(header[:5:-1])), os.SEEK_CUR)
    file.seek(-len(header), os.SEEK_CUR)
