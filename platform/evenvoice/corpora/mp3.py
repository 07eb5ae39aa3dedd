"""MP3 files, with or without a length tag.

Without a length tag, libsndfile guesses the length from the first frame, and reads no further than the guess.
From a pipe it cannot guess, and reads to the real end. A decoder that counts frames itself, such as
miniaudio's, skips damaged parts without a word, which would shift every later segment.
"""

import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from evenvoice.corpora.mp3_frames import excerpt_of, skip_id3_tags, survey
from evenvoice.corpora.sound import (
    BLOCK_FRAMES,
    DAMAGED,
    HOW_TO_CONVERT,
    UNKNOWN_LENGTH,
    BadClip,
    Blocks,
    Sound,
    once_a_file,
    starting_at,
)

# A read that meets a cut frame or trailing junk fails whole. This is the least that a frame holds.
FRAME_SAMPLES = 576
FRAME_START = rb"\xff[\xe3\xf3\xfb\xf2\xfa][\x10-\xeb]"
LONGEST_FRAME_BYTES = 1441
# Encoders differ on whether a length tag counts its own frame and their delay.
SLACK_FRAMES = 3 * 1152
# A frame borrows bits from earlier ones, so a seek is followed by silence. soundfile seeks at each read.
RUN_UP_FRAMES = 24 * 1152
# A length leaves out its own frame, the delay and the padding. At 8 kHz they take 0.3 s.
_MOST_UNCOUNTED_SECONDS = 0.5


def as_mp3(declared: Sound, path: Path, file: soundfile.SoundFile) -> Sound:
    is_tagged = not _lacks_length_tag(path)

    def blocks(first: int, last: int) -> Blocks:
        # The decoder would stop where the first part's tag says.
        if is_tagged and survey(path).seconds > file.frames / file.samplerate + _MOST_UNCOUNTED_SECONDS:
            raise BadClip(f"the file goes on beyond its length tag, as joined MP3 files do; {HOW_TO_CONVERT}")
        if not first:
            yield from _blocks(file, first, last)
            return
        excerpt, dropped = excerpt_of(path, file.samplerate, first - RUN_UP_FRAMES, last, is_tagged)
        with soundfile.SoundFile(excerpt) as shortened:
            yield from _blocks(shortened, first - dropped, last - dropped)

    def measured() -> Sound:
        def to_the_real_end(first: int, last: int) -> Blocks:
            return blocks(first, last) if first and last < frames else starting_at(first, _all_blocks(path))

        frames = _count_frames(path)
        return replace(sound, frames=frames, blocks=to_the_real_end)

    sound = replace(declared, blocks=blocks, slack=SLACK_FRAMES)
    return sound if is_tagged else replace(sound, measured=measured)


def _blocks(file: soundfile.SoundFile, first: int, last: int) -> Blocks:
    for position in range(first, last, BLOCK_FRAMES):
        if run_up := min(position, RUN_UP_FRAMES):
            file.seek(position - run_up)
        wanted = run_up + min(BLOCK_FRAMES, last - position)
        yield file.read(wanted, dtype="float32", always_2d=True)[run_up:]


def _lacks_length_tag(path: Path) -> bool:
    with _piped(path) as stream:
        return stream.frames == UNKNOWN_LENGTH


@once_a_file
def _count_frames(path: Path) -> int:
    return sum(len(block) for block in _all_blocks(path))


def _all_blocks(path: Path) -> Blocks:
    with _piped(path) as stream:
        while len(block := _next_frame(stream)):
            yield block
        # The decoder gives up at damage just as it does at a tag after the last frame.
        with os.fdopen(stream.name, "rb", closefd=False) as pipe:
            rest = pipe.read(1 << 20)
        if len(re.findall(FRAME_START, rest)) > 2 + len(rest) // LONGEST_FRAME_BYTES // 2:
            raise BadClip(DAMAGED)


def _next_frame(stream: soundfile.SoundFile) -> np.ndarray:
    try:
        return stream.read(FRAME_SAMPLES, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError:
        return np.empty(0)


@contextmanager
def _piped(path: Path) -> Iterator[soundfile.SoundFile]:
    def feed() -> None:
        with suppress(BrokenPipeError), os.fdopen(inlet, "wb") as pipe:
            shutil.copyfileobj(file, pipe)

    with path.open("rb") as file, ThreadPoolExecutor(1) as thread:
        skip_id3_tags(file)
        outlet, inlet = os.pipe()
        feeding = thread.submit(feed)
        try:
            with soundfile.SoundFile(outlet) as stream:
                yield stream
        finally:
            feeding.result()  # A file that could not be read must not pass for a short one.
