"""Changes to a clip's audio that should leave its ratings as they are.

Training learns from perturbed copies of clips, and `robustness` measures with them. A perturbation is a
small value that travels to a worker, and gives the same samples for the same clip every time.
"""

import io
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
import scipy
import soundfile
import soxr

from evenvoice.corpora.audio import SAMPLE_RATE

# Later reflections are faint, and their number grows with the cube of this.
_MOST_REFLECTIONS = 30
_LOWEST_NOISE_HZ = 100


class Perturbation(Protocol):
    def of(self, wave: np.ndarray) -> np.ndarray:
        """The changed samples. Both sides are float32 at 16 kHz."""


@dataclass(frozen=True)
class Chain:
    steps: tuple[Perturbation, ...]

    def of(self, wave: np.ndarray) -> np.ndarray:
        for step in self.steps:
            wave = step.of(wave)
        return wave


@dataclass(frozen=True)
class Level:
    decibels: float

    def of(self, wave: np.ndarray) -> np.ndarray:
        return wave * np.float32(10 ** (self.decibels / 20))


@dataclass(frozen=True)
class Noise:
    decibels_below: float
    """How far its power lies below the clip's."""
    slope: float
    """Its power falls as the frequency to this exponent: 0 is white, 1 pink and 2 brown."""

    def of(self, wave: np.ndarray) -> np.ndarray:
        size = scipy.fft.next_fast_len(len(wave), real=True)
        white = scipy.fft.rfft(np.random.default_rng(len(wave)).standard_normal(size))
        hertz = scipy.fft.rfftfreq(size, 1 / SAMPLE_RATE).clip(_LOWEST_NOISE_HZ)
        noise = scipy.fft.irfft(white * hertz ** (-self.slope / 2), size)[: len(wave)]
        return wave + Level(-self.decibels_below).of(_as_loud(noise, wave))


@dataclass(frozen=True)
class Band:
    """Keeps the frequencies between two edges, in Hz."""

    low: float
    high: float
    order: int = 8
    """The Butterworth filter's. Each adds 6 dB an octave beyond the edges."""

    def of(self, wave: np.ndarray) -> np.ndarray:
        edges = self.low, self.high
        sections = scipy.signal.butter(self.order, edges, "bandpass", fs=SAMPLE_RATE, output="sos")
        return scipy.signal.sosfilt(sections, wave).astype(np.float32)


@dataclass(frozen=True)
class Resonance:
    """Raises or lowers the frequencies around one, as a microphone colours a voice."""

    hertz: float
    decibels: float
    quality: float
    """The frequency over the width of the band."""

    def of(self, wave: np.ndarray) -> np.ndarray:
        band = scipy.signal.lfilter(*scipy.signal.iirpeak(self.hertz, self.quality, SAMPLE_RATE), wave)
        return (wave + (10 ** (self.decibels / 20) - 1) * band).astype(np.float32)


@dataclass(frozen=True)
class Room:
    """The echo of a box-shaped room, by the image source method. The clip keeps its length and power."""

    metres: tuple[float, ...]
    absorption: float
    """The share of a sound's energy that a wall takes."""
    speaker: tuple[float, ...]
    microphone: tuple[float, ...]

    def of(self, wave: np.ndarray) -> np.ndarray:
        response = _response(self)
        direct = int(np.abs(response).argmax())
        return _as_loud(scipy.signal.fftconvolve(wave, response)[direct : direct + len(wave)], wave)


@dataclass(frozen=True)
class Speed:
    """Plays the clip faster or slower. Pitch and formants move too, as in a smaller or larger speaker."""

    times: float

    def of(self, wave: np.ndarray) -> np.ndarray:
        return soxr.resample(wave, SAMPLE_RATE * self.times, SAMPLE_RATE)


@dataclass(frozen=True)
class Silence:
    """Adds this much at each end."""

    seconds: float

    def of(self, wave: np.ndarray) -> np.ndarray:
        return np.pad(wave, round(self.seconds * SAMPLE_RATE))


@dataclass(frozen=True)
class Opus:
    """Encodes and decodes the clip, as a call over the internet does."""

    kilobits: float
    """In a second, from 6 to 256."""

    def of(self, wave: np.ndarray) -> np.ndarray:
        # libsndfile spreads its compression levels evenly over that range.
        level, file = (256 - self.kilobits) / 250, io.BytesIO()
        soundfile.write(file, wave, SAMPLE_RATE, "OPUS", format="OGG", compression_level=level)
        file.seek(0)
        return soundfile.read(file, dtype="float32")[0]


def _as_loud(wave: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (wave * (np.linalg.norm(other) / (np.linalg.norm(wave) or 1))).astype(np.float32)


@cache
def _response(room: Room) -> np.ndarray:
    # It takes a second to import, and only some workers need it.
    import pyroomacoustics

    walls = pyroomacoustics.Material(room.absorption)
    box = pyroomacoustics.ShoeBox(room.metres, SAMPLE_RATE, materials=walls, max_order=_MOST_REFLECTIONS)
    box.add_source(room.speaker)
    box.add_microphone(room.microphone)
    box.compute_rir()
    return box.rir[0][0].astype(np.float32)
