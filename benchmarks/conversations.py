"""Conversations that are simulated from CREMA-D's clips, for benchmarks/turns.py.

Speakers have uneven shares, say one or more sentences in a turn, and never overlap. Each sentence has the
emotion of its clip, so a voice changes far more than in a real talk. The true times of the speech come from
the clean clips' levels, and owe nothing to the detector that evenvoice uses.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy import signal

RATE = 16_000
PAUSE_SECONDS = 0.1, 0.8
GOES_ON = 0.4
"""The chance that a speaker adds a sentence to a turn."""
FEWEST_SENTENCES = 3
_STEP = RATE // 100
_SPEECH_BAND = signal.butter(4, (200, 5000), "bandpass", fs=RATE, output="sos")


def speech_bounds(wave):
    """In samples: from the first to the last 50 ms that stand out from the noise and are not faint."""
    band = signal.sosfilt(_SPEECH_BAND, wave)
    decibels = 10 * np.log10(band[: len(band) // _STEP * _STEP].reshape(-1, _STEP).var(axis=1) + 1e-12)
    floor, peak = np.quantile(decibels, [0.1, 0.99])
    is_loud = decibels > max(floor + min(10, (peak - floor) / 2), peak - 35)
    runs = np.flatnonzero(np.convolve(is_loud, np.ones(5), "valid") == 5)
    return (runs[0] * _STEP, (runs[-1] + 5) * _STEP) if len(runs) else (0, len(wave))


def script(clips, speakers, sentences, random):
    """The clips of a conversation, in their order."""
    cast = random.choice(clips["speaker"].unique(), speakers, replace=False)
    spare = sentences - FEWEST_SENTENCES * speakers
    counts = FEWEST_SENTENCES + random.multinomial(spare, random.dirichlet(np.full(speakers, 1.5)))
    turns = []
    for speaker, count in zip(cast, counts, strict=True):
        own = np.resize(random.permutation(clips.index[clips["speaker"] == speaker]), count)
        turns += np.split(own, 1 + np.flatnonzero(random.random(count - 1) > GOES_ON))
    return clips.loc[np.concatenate([turns[at] for at in random.permutation(len(turns))])]


def record(lines, out, random, heard=None):
    """Write the audio, and return `lines` with the `start` and `end` of each one's speech.

    A pause is the clips' own silence, cut shorter. `heard` is a folder with the same clips in rooms.
    """
    margins, times = (random.uniform(*PAUSE_SECONDS, len(lines) + 1) * RATE / 2).astype(int), []
    with soundfile.SoundFile(out, "w", RATE, 1, "PCM_16") as file:
        for at, path in enumerate(map(Path, lines["path"])):
            first, last = speech_bounds(wave := soundfile.read(path)[0])
            begin = max(first - margins[at], 0)
            times.append((file.frames + np.array([first, last]) - begin) / RATE)
            wave = soundfile.read(heard / path.name)[0] if heard else wave
            file.write(wave[begin : last + margins[at + 1]])
    return lines.assign(**dict(zip(("start", "end"), np.transpose(times), strict=True)))


def simulate(clips, folder, rounds, heard=None):
    """`rounds` conversations for each number of speakers from 2 to 8. Returns a row a sentence."""
    folder.mkdir(parents=True, exist_ok=True)
    recorded = []
    for number in range(rounds):
        for speakers in range(2, 9):
            random, out = np.random.default_rng([number, speakers]), folder / f"{speakers}-{number}.wav"
            lines = script(clips, speakers, 30 + 8 * speakers, random)
            recorded.append(record(lines, out, random, heard).assign(recording=str(out)))
    return pd.concat(recorded, ignore_index=True)
