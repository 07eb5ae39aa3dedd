"""Where an MP3 file's frames lie, so that a segment costs as little late in a recording as early.

The decoder finds a place by walking from the file's start, which for each turn of a podcast would take longer
than rating it. So the file is walked once, and the decoder gets an excerpt. A decoder that stayed open would
remember its way too, but its rounding depends on what it has read before.
"""

import io
import os
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from evenvoice.corpora.sound import once_a_file

_KILOBITS = {
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
"""By a frame's number of samples, and its header's index of the bit rate."""
_RATES = 44_100, 48_000, 32_000, 0
_RATE_DIVISORS = {
    b"\xff\xfa": 1,
    b"\xff\xfb": 1,
    b"\xff\xf2": 2,
    b"\xff\xf3": 2,
    b"\xff\xe2": 4,
    b"\xff\xe3": 4,
}
"""By the start of a header of MPEG 1, 2 or 2.5, layer III."""
_END_TAG_BYTES = 128
_FRAMES_A_MARK = 64
# No frame has this many times the bits of another.
_STRETCH = 64


def excerpt_of(path: Path, rate: int, first: int, last: int, is_tagged: bool) -> tuple[io.BytesIO, int]:
    """A file with the samples from `first` to `last`, and how many of the samples before them it lacks.

    It keeps the first frame, which may be the tag that says how much of the start is the encoder's delay.
    """
    marks, step = survey(path).marks, _FRAMES_A_MARK * _frame_samples(rate)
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


class Survey(NamedTuple):
    marks: list[int]
    """The byte at which the second frame starts, and every 64th after it."""
    seconds: float


@once_a_file
def survey(path: Path) -> Survey:
    """Walk the frames and any tags between them, until anything else turns up."""
    marks, seconds, frames = list[int](), 0.0, 0
    with path.open("rb") as file:
        while len(header := file.read(3)) == 3:
            start = file.tell() - 3
            if header == b"ID3":
                file.seek(start)
                skip_id3_tags(file)
                continue
            if header == b"TAG":
                file.seek(start + _END_TAG_BYTES)
                continue
            divisor = _RATE_DIVISORS.get(header[:2])
            if not (divisor and (rate := _RATES[header[2] >> 2 & 3] // divisor)):
                break
            if not (kilobits := _KILOBITS[samples := _frame_samples(rate)][header[2] >> 4]):
                break
            if frames % _FRAMES_A_MARK == 1:
                marks.append(start)
            frames, seconds, padding = frames + 1, seconds + samples / rate, header[2] >> 1 & 1
            file.seek(start + 125 * samples * kilobits // rate + padding)
    return Survey(marks, seconds)


def _frame_samples(rate: int) -> int:
    return 1152 if rate >= 32_000 else 576


def skip_id3_tags(file: BinaryIO) -> None:
    """Moves to what follows them. libsndfile cannot skip a large one, such as a cover picture, in a pipe."""
    while (header := file.read(10)).startswith(b"ID3"):
        file.seek(sum(byte << 7 * place for place, byte in enumerate(header[:5:-1])), os.SEEK_CUR)
    file.seek(-len(header), os.SEEK_CUR)
