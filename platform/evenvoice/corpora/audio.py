"""Decode a clip to mono 16 kHz, or say what is wrong with it."""

import errno
import os
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr

SAMPLE_RATE = 16_000
SHORTEST_SECONDS = 0.1
LONGEST_SECONDS = 30 * 60
# Annotations round their times, so a last segment may end just after its file.
END_TOLERANCE_SECONDS = 0.05
BLOCK_FRAMES = 1 << 18
LIBSNDFILE_SYSTEM_ERROR = 2
# Programs that write to a pipe cannot know the size, and declare about 2 or 4 GiB.
PLACEHOLDER_SIZE = 0x7F00_0000
# An MP3 without a length tag has only an estimated length.
MP3_LENGTH_TOLERANCE = 0.02
TRUNCATED = "the file is truncated; copy it again"
HOW_TO_CONVERT = "convert it with `ffmpeg -i INPUT OUTPUT.flac`"


class BadClip(Exception):
    """A fault in a file's content. The message is the reason, without the path."""


def read_clip(path: Path, start: float | None = None, end: float | None = None) -> np.ndarray:
    """The file, or its part from `start` to `end` seconds, as float32 mono at 16 kHz.

    Raises BadClip for a fault in the content, and OSError if the file cannot be read at all.
    """
    with path.open("rb") as file:
        head = file.read(1024)
    if not head:
        raise BadClip("the file is empty")
    try:
        # By descriptor, so that the content alone decides the format and the file's name never does.
        with soundfile.SoundFile(os.open(path, os.O_RDONLY)) as sound:
            if _is_cut_short(sound, head):
                raise BadClip(TRUNCATED)
            return _decode(sound, *_frame_range(sound, start, end))
    except soundfile.LibsndfileError as error:
        if error.code == LIBSNDFILE_SYSTEM_ERROR:
            raise OSError(errno.EIO, error.error_string, str(path)) from error
        raise BadClip(_why_undecodable(head)) from error


def _is_cut_short(sound: soundfile.SoundFile, head: bytes) -> bool:
    """libsndfile reads what is left of a truncated file, and at most tells its log."""
    log = sound.extra_info
    if sound.format == "OGG":
        return "lacks an end-of-stream bit" in log and "Junk after the last page" in log
    if sound.format == "NIST":
        return any(int(count) > sound.frames for count in re.findall(rb"sample_count -i (\d+)", head))
    if sound.format == "RF64":
        return any(int(count) > sound.frames for count in re.findall(r"'ds64' chunk of (\d+)", log))
    sizes = re.findall(r"^\s*(?:data|riff|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", log, re.MULTILINE)
    return any(int(found) < int(declared) < PLACEHOLDER_SIZE for declared, found in sizes)


def _frame_range(sound: soundfile.SoundFile, start: float | None, end: float | None) -> tuple[int, int]:
    duration = sound.frames / sound.samplerate
    begin, finish = start or 0.0, duration if end is None else end
    if (start or end is not None) and not 0 <= begin < finish <= duration + END_TOLERANCE_SECONDS:
        segment = f"from {begin:g} s to {'the end' if end is None else f'{end:g} s'}"
        raise BadClip(f"the segment {segment} is not within the file's {duration:g} s")
    first, last = round(begin * sound.samplerate), min(round(finish * sound.samplerate), sound.frames)
    seconds = max(last - first, 0) / sound.samplerate
    if seconds < SHORTEST_SECONDS:
        raise BadClip(f"the clip lasts {seconds:.4g} s, under the minimum of {SHORTEST_SECONDS} s")
    if seconds > LONGEST_SECONDS:
        raise BadClip(
            f"the clip lasts {seconds / 60:.1f} minutes, over the limit of {LONGEST_SECONDS // 60}; "
            "cut it into segments with the manifest's start and end"
        )
    return first, last


def _decode(sound: soundfile.SoundFile, first: int, last: int) -> np.ndarray:
    """In blocks, so that memory follows the result and not the file's rate and channels."""
    if first:
        if not sound.seekable():
            raise BadClip(f"segments cannot be cut from {sound.subtype} audio; {HOW_TO_CONVERT}")
        sound.seek(first)
    resampler = soxr.ResampleStream(sound.samplerate, SAMPLE_RATE, 1)
    pieces, left = [], last - first
    while left and len(block := sound.read(min(BLOCK_FRAMES, left), dtype="float32", always_2d=True)):
        if not np.isfinite(block).all():
            raise BadClip("the clip has NaN or infinite samples")
        pieces.append(resampler.resample_chunk(block.mean(axis=1)))
        left -= len(block)
    if left > (MP3_LENGTH_TOLERANCE * (last - first) if sound.format == "MP3" else 0):
        raise BadClip(TRUNCATED)
    return np.concatenate([*pieces, resampler.resample_chunk(np.empty(0, np.float32), last=True)])


def is_lfs_pointer(head: bytes) -> bool:
    """Whether a file's first bytes are the text that Git LFS leaves in place of its content."""
    return head.startswith(b"version https://git-lfs")


def _why_undecodable(head: bytes) -> str:
    if is_lfs_pointer(head):
        return "the file is a Git LFS pointer, not audio; fetch the audio with `git lfs pull`"
    if head[4:8] == b"ftyp":
        return f"M4A and MP4 are not supported; {HOW_TO_CONVERT}"
    if head.startswith((b"RIFF", b"RF64", b"FORM", b"fLaC", b"OggS", b"ID3", b"NIST")):
        return f"the file is truncated, damaged or in a rare codec; if it plays, {HOW_TO_CONVERT}"
    if not re.search(rb"[\x00-\x08\x0e-\x1f]", head):
        return "the file is text, not audio"
    return f"the format is not supported, or the file is damaged; if it plays, {HOW_TO_CONVERT}"
