"""WAV, FLAC, MP3, Ogg and the other formats that libsndfile reads."""

import errno
import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from evenvoice.corpora import mp3
from evenvoice.corpora.sound import (
    BLOCK_FRAMES,
    DAMAGED,
    HOW_TO_CONVERT,
    TRUNCATED,
    UNKNOWN_LENGTH,
    BadClip,
    Blocks,
    Sound,
    once_a_file,
    starting_at,
)

SIGNATURE = rb"(RIFF|RF64)....WAVE|riff|FORM....AIF|fLaC|OggS|ID3[\x02-\x04]|NIST_1A|caff\0|\.snd"
LIBSNDFILE_SYSTEM_ERROR = 2
# Programs that write to a pipe cannot know the size, and declare about 2 or 4 GiB.
PLACEHOLDER_SIZE = 0x7F00_0000
LONGEST_HEADER_BYTES = 1 << 16
# Some headers are padded to 4 KiB.
EMPTY_FILE_BYTES = 4096
# A WAV file's samples follow this size. A file that truly has none may go on with its tags.
ZERO_SIZE = rb"data(\0{4})(?!LIST|id3 |ID3 |JUNK)."
UNFINISHED = f"the header is unfinished, as when a recorder is cut off; if the file plays, {HOW_TO_CONVERT}"


class _ReadOnward(soundfile.SoundFile):
    """soundfile seeks after each read, which fails at the end of a FLAC file that declares no length."""

    def seekable(self) -> bool:
        return self.frames != UNKNOWN_LENGTH and super().seekable()


class _OpenEndedWav(io.FileIO):
    """Shows a WAV file with the largest size in place of a zero, so that libsndfile reads to its end."""

    def __init__(self, path: Path, size_at: int) -> None:
        super().__init__(path)
        self._size_bytes = range(size_at, size_at + 4)

    def readinto(self, buffer: Any) -> int:
        position, count = self.tell(), super().readinto(buffer) or 0
        for place in self._size_bytes:
            if position <= place < position + count:
                memoryview(buffer)[place - position] = 0xFF
        return count


@contextmanager
def open_sound(path: Path, head: bytes) -> Iterator[Sound]:
    """`head` is the file's first bytes."""
    try:
        with _sound_file(path) as file:
            if _is_cut_short(file, head):
                raise BadClip(TRUNCATED)
            can_seek = file.seekable() or file.format == "FLAC"
            sound = Sound(
                rate=file.samplerate,
                channels=file.channels,
                frames=file.frames,
                blocks=partial(_blocks, file) if can_seek else partial(_blocks_by_decoding_all, path),
                subtype=file.subtype,
            )
            if file.format == "MP3":
                yield mp3.as_mp3(sound, path, file)
            elif file.frames == UNKNOWN_LENGTH:
                yield replace(sound, frames=0, measured=lambda: replace(sound, frames=_count_frames(path)))
            else:
                yield sound
    except soundfile.LibsndfileError as error:
        if error.code == LIBSNDFILE_SYSTEM_ERROR:
            raise OSError(errno.EIO, error.error_string, str(path)) from error
        raise BadClip(_why_undecodable(head)) from error


def is_lfs_pointer(head: bytes) -> bool:
    """Whether a file's first bytes are the text that Git LFS leaves in place of its content."""
    return head.startswith(b"version https://git-lfs")


@contextmanager
def _sound_file(path: Path) -> Iterator[soundfile.SoundFile]:
    with ExitStack() as stack:
        # By descriptor, so that the content alone decides the format and the file's name never does.
        file = stack.enter_context(_ReadOnward(os.open(path, os.O_RDONLY)))
        if not file.frames:
            with path.open("rb") as raw:
                header = raw.read(LONGEST_HEADER_BYTES)
            if file.format in ("WAV", "WAVEX") and (size := re.search(ZERO_SIZE, header, re.DOTALL)):
                file = stack.enter_context(
                    _ReadOnward(stack.enter_context(_OpenEndedWav(path, size.start(1))))
                )
            elif len(header) > EMPTY_FILE_BYTES:
                raise BadClip(UNFINISHED)
        yield file


def _blocks(file: soundfile.SoundFile, first: int, last: int) -> Blocks:
    if first:
        file.seek(first)
    for position in range(first, last, BLOCK_FRAMES):
        yield file.read(min(BLOCK_FRAMES, last - position), dtype="float32", always_2d=True)


def _blocks_by_decoding_all(path: Path, first: int, last: int) -> Blocks:
    """Telephone codecs such as GSM can only be decoded from their beginning."""
    yield from starting_at(first, _all_blocks(path))


@partial(once_a_file, most_files=4)
def _all_blocks(path: Path) -> list[np.ndarray]:
    with _sound_file(path) as file:
        return list(_blocks(file, 0, file.frames))


@once_a_file
def _count_frames(path: Path) -> int:
    with _sound_file(path) as file:
        return sum(takewhile(bool, map(len, _blocks(file, 0, UNKNOWN_LENGTH))))


def _is_cut_short(file: soundfile.SoundFile, head: bytes) -> bool:
    """libsndfile reads what is left of a truncated file, and at most tells its log."""
    log = file.extra_info
    if file.format == "OGG":
        return "lacks an end-of-stream bit" in log and "Junk after the last page" in log
    if file.format == "NIST":
        return any(int(count) > file.frames for count in re.findall(rb"sample_count -i (\d+)", head))
    if file.format == "RF64":
        return any(int(count) > file.frames for count in re.findall(r"'ds64' chunk of (\d+)", log))
    sizes = re.findall(r"^\s*(?:data|riff|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", log, re.MULTILINE)
    return any(int(found) < int(declared) < PLACEHOLDER_SIZE for declared, found in sizes)


def _why_undecodable(head: bytes) -> str:
    if is_lfs_pointer(head):
        return "the file is a Git LFS pointer, not audio; fetch the audio with `git lfs pull`"
    if head.startswith(b"NIST") and b"shorten" in head:
        return (
            "the file is SPHERE compressed with shorten; convert it with `sph2pipe -f wav INPUT OUTPUT.wav`"
        )
    if re.match(SIGNATURE, head, re.DOTALL):
        return DAMAGED
    if not re.search(rb"[\x00-\x08\x0e-\x1f]", head):
        return "the file is text, not audio"
    return f"the format is not supported, or the file is damaged; if it plays, {HOW_TO_CONVERT}"
