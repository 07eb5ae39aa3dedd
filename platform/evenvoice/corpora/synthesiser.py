"""Synthetic speech-like audio: glottal pulses and breath noise through the formants of random vowels."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, signal

from evenvoice.corpora.audio import SAMPLE_RATE

# The first three formants of a long vocal tract, in Hz.
VOWELS = np.array(
    [(730, 1090, 2440), (530, 1840, 2480), (300, 2200, 2900), (570, 840, 2410), (320, 900, 2240)]
)
FORMANT_BANDWIDTHS = np.array([90, 120, 170])
# The share of each period in which the vocal folds are open.
OPEN_QUOTIENT = 0.6
# Evenly spaced on the mel scale.
TIMBRE_FREQUENCIES = 700 * (np.geomspace(1, 1 + SAMPLE_RATE / 2 / 700, 14) - 1)
# Wider than among real voices, so that plain feature statistics tell the speakers apart.
TIMBRE_SD_DB = 10.0


@dataclass(frozen=True)
class Voice:
    pitch_hz: float
    formant_scale: float
    timbre_db: np.ndarray
    """The gain at each of TIMBRE_FREQUENCIES."""


def draw_voice(high: bool, rng: np.random.Generator) -> Voice:
    """A random voice, in the usual range of women if `high` and otherwise of men."""
    timbre_db = rng.normal(0, TIMBRE_SD_DB, len(TIMBRE_FREQUENCIES))
    return Voice(
        pitch_hz=rng.uniform(175, 240) if high else rng.uniform(95, 140),
        formant_scale=rng.uniform(1.08, 1.22) if high else rng.uniform(0.92, 1.06),
        timbre_db=timbre_db - timbre_db.mean(),
    )


def speak(
    voice: Voice, valence: float, arousal: float, dominance: float, rng: np.random.Generator
) -> np.ndarray:
    """An utterance of 1 to 1.8 s.

    Arousal makes it faster, louder and higher. Valence makes each syllable's pitch rise, and the
    voice less breathy. Dominance holds the vowels longer and shortens the pauses.
    """
    length = round(rng.uniform(1.0, 1.8) * SAMPLE_RATE)
    syllable_length = round(SAMPLE_RATE / (5.0 * 2 ** (0.6 * arousal)))
    vowels = np.resize(rng.permutation(VOWELS), (length // syllable_length + 1, 3))
    wave = np.zeros(len(vowels) * syllable_length)
    for syllable, formants in zip(wave.reshape(len(vowels), -1), vowels, strict=True):
        voiced = round(syllable_length * (0.68 + 0.24 * dominance))
        progress = np.linspace(-0.5, 0.5, voiced)
        octaves = 0.08 * arousal + 0.5 * valence * progress + rng.normal(0, 0.03)
        source = _glottal_source(voice.pitch_hz * 2**octaves, 0.1 * 2 ** (-2 * valence), rng)
        vowel = _resonate(source, formants * voice.formant_scale)
        syllable[:voiced] = vowel / vowel.std() * np.minimum(1, 8 * (0.5 - np.abs(progress)))
    wave = _colour(wave[:length] + rng.normal(0, 0.02, length), voice.timbre_db)
    return np.clip(wave / wave.std() * 0.04 * 2 ** (0.5 * arousal), -1, 1)


def _glottal_source(pitch_hz: np.ndarray, breathiness: float, rng: np.random.Generator) -> np.ndarray:
    phase = np.cumsum(pitch_hz / SAMPLE_RATE) % 1
    flow = np.sin(np.pi * np.minimum(phase / OPEN_QUOTIENT, 1) ** 2)
    pulses = np.diff(flow, prepend=0)
    return pulses / pulses.std() + rng.normal(0, breathiness, len(phase))


def _resonate(source: np.ndarray, formants_hz: np.ndarray) -> np.ndarray:
    poles = np.exp(np.pi * (2j * formants_hz - FORMANT_BANDWIDTHS) / SAMPLE_RATE)
    return signal.lfilter([1, -0.9], np.poly([*poles, *poles.conj()]).real, source)


def _colour(wave: np.ndarray, timbre_db: np.ndarray) -> np.ndarray:
    size = fft.next_fast_len(len(wave), real=True)
    gain = 10 ** (np.interp(fft.rfftfreq(size, 1 / SAMPLE_RATE), TIMBRE_FREQUENCIES, timbre_db) / 20)
    return fft.irfft(fft.rfft(wave, size) * gain, size)[: len(wave)]
