"""Decode a clip to mono 16 kHz, or say what is wrong with it. Every command reads audio through here."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import soxr

from evenvoice.corpora import ffmpeg, levels, sndfile
from evenvoice.corpora.mp3_frames import skip_id3_tags
from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.corpora.sound import SILENT, TRUNCATED, Sound, once_a_file
from evenvoice.corpora.sound import BadClip as BadClip
from evenvoice.object_storage import local_copy

SHORTEST_SECONDS = 0.1
LONGEST_SECONDS = 30 * 60
# Annotations round their times, so a last segment may end just after its file.
END_TOLERANCE_SECONDS = 0.05


def read_clip(
    path: Path, start: float | None = None, end: float | None = None, channel: int | None = None
) -> np.ndarray:
    """The file, or its part from `start` to `end` seconds, as float32 mono at 16 kHz.

    `channel` counts from 1. Without it, the channels are averaged, and any that would cancel the others
    are inverted first. Float samples in an integer's range are scaled to [-1, 1].

    Raises BadClip for a fault in the content, silence included, OSError if the file cannot be read at all,
    and UserError for a format that needs PyAV when that is not installed.
    """
    with local_copy(path) as file:
        return _read(file, start, end, channel)[0]


def is_plain_average(path: Path, start: float | None = None, end: float | None = None) -> bool:
    """Whether `read_clip` accepts the clip, and neither scales it nor inverts a channel.

    Version 0.1.0 gave the same samples for just these clips, so the features that it stored of them hold.
    """
    try:
        with local_copy(path) as file:
            return _read(file, start, end, None)[1]
    except BadClip:
        return False


def exact_seconds(path: Path) -> float:
    """A file's length, which takes decoding only where its header lacks it. Raises as `read_clip` does."""
    with local_copy(path) as file, _measured(file) as sound:
        return sound.frames / sound.rate


def header_seconds(path: Path) -> tuple[float, bool]:
    """A file's length by its header, and whether that is an estimate. Raises as `read_clip` does.

    The file is decoded only if its header does not even allow an estimate.
    """
    with local_copy(path) as file, _opened(file) as declared:
        sound = declared.measured() if declared.measured and not declared.frames else declared
        return sound.frames / sound.rate, sound.measured is not None


def channel_count(path: Path) -> int:
    """From the file's header. Raises as `read_clip` does."""
    with local_copy(path) as file, _opened(file) as sound:
        return sound.channels


def require_channel(channel: int | None, count: int) -> None:
    if channel is not None and not 1 <= channel <= count:
        raise BadClip(f"there is no channel {channel}: the file has {count}, counted from 1")


def _read(path: Path, start: float | None, end: float | None, channel: int | None) -> tuple[np.ndarray, bool]:
    """The clip, and whether its channels were left as they are."""
    with _measured(path) as sound:
        first, last = _frame_range(sound, start, end)
        require_channel(channel, sound.channels)
        gain = _gain(path) if sound.subtype in ("FLOAT", "DOUBLE") else 1
        clip, signs = _decode(sound, first, last, channel, gain)
    # Only the whole clip shows whether its channels cancel, so one that does is decoded again.
    if is_inverted := bool((signs < 0).any()):
        with _measured(path) as sound:
            clip, _ = _decode(sound, first, last, channel, gain * signs)
    if levels.is_silent(clip, is_8_bit=sound.subtype in ("PCM_U8", "PCM_S8")):
        raise BadClip(SILENT)
    return clip, gain == 1 and not is_inverted


@once_a_file
def _gain(path: Path) -> float:
    """It is the whole file's, so that a pause is scaled like the speech around it."""
    with _measured(path) as sound:
        return 1 / levels.full_scale(sound.blocks(0, sound.frames))


@contextmanager
def _measured(path: Path) -> Iterator[Sound]:
    with _opened(path) as sound:
        yield sound.measured() if sound.measured else sound


@contextmanager
def _opened(path: Path) -> Iterator[Sound]:
    # Opening a pipe would wait for a writer, and its content could be read only once.
    if path.is_fifo():
        raise BadClip("the file is a pipe; name it directly to the command, or save its audio to a file")
    with path.open("rb") as file:
        head = file.read(1024)
        file.seek(0)
        # AAC files carry the same tags as MP3 files.
        skip_id3_tags(file)
        file_format = ffmpeg.format_of(file.read(1024))
    if not head:
        raise BadClip("the file is empty")
    with ffmpeg.open_sound(path, file_format) if file_format else sndfile.open_sound(path, head) as sound:
        yield sound


def _frame_range(sound: Sound, start: float | None, end: float | None) -> tuple[int, int]:
    duration = sound.frames / sound.rate
    begin, finish = start or 0.0, duration if end is None else end
    if (start or end is not None) and not 0 <= begin < finish <= duration + END_TOLERANCE_SECONDS:
        segment = f"from {begin:g} s to {'the end' if end is None else f'{end:g} s'}"
        raise BadClip(f"the segment {segment} is not within the file's {duration:g} s")
    first, last = round(begin * sound.rate), min(round(finish * sound.rate), sound.frames)
    seconds = max(last - first, 0) / sound.rate
    if seconds < SHORTEST_SECONDS:
        raise BadClip(f"the clip lasts {seconds:.4g} s, under the minimum of {SHORTEST_SECONDS} s")
    if seconds > LONGEST_SECONDS:
        raise BadClip(
            f"the clip lasts {seconds / 60:.1f} minutes, over the limit of {LONGEST_SECONDS // 60}; "
            "cut it into segments with the manifest's start and end"
        )
    return first, last


def _decode(
    sound: Sound, first: int, last: int, channel: int | None, gains: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the channels times their `gains`, and the signs that would keep them from cancelling.

    It goes in blocks, so that memory follows the result and not the file's rate and channels.
    """
    resampler, phases = soxr.ResampleStream(sound.rate, SAMPLE_RATE, 1), levels.Phases()
    chosen = slice(None) if channel is None else slice(channel - 1, channel)
    pieces, left = [], last - first
    with closing(sound.blocks(first, last)) as blocks:
        while left and (block := next(blocks, None)) is not None:
            block = block[:left, chosen] * gains
            if not np.isfinite(block).all():
                raise BadClip("the clip has NaN or infinite samples")
            phases.add(block)
            pieces.append(resampler.resample_chunk(block.mean(axis=1)))
            left -= len(block)
    if left > sound.slack or last - first - left < round(SHORTEST_SECONDS * sound.rate):
        raise BadClip(TRUNCATED)
    pieces.append(resampler.resample_chunk(np.empty(0, np.float32), last=True))
    return np.concatenate(pieces), phases.signs()
