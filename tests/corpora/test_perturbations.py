"""Each perturbation does to synthetic sounds what its numbers say."""

import numpy as np
import pytest

from evenvoice.corpora.perturbations import Band, Level, Noise, Opus, Resonance, Room, Silence, Speed

RATE = 16_000


def tone(hertz):
    return (0.1 * np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE)).astype(np.float32)


def decibels(wave, other):
    return 20 * np.log10(wave[RATE // 4 :].std() / other[RATE // 4 :].std())


@pytest.mark.parametrize(
    ("change", "hertz", "gain"),
    [
        (Level(-20), 440, -20),
        (Band(300, 3400), 1000, 0),
        (Band(300, 3400), 3400, -3),
        (Resonance(1000, 6, 2), 1000, 6),
        (Resonance(1000, -9, 2), 1000, -9),
        (Resonance(1000, -9, 2), 6000, 0),
    ],
)
def test_a_tones_level_changes_as_stated(change, hertz, gain):
    assert decibels(change.of(tone(hertz)), tone(hertz)) == pytest.approx(gain, abs=0.05)


@pytest.mark.parametrize("slope", [0, 1, 2])
def test_noise_has_its_level_and_its_slope(slope):
    noise = Noise(15, slope).of(tone(440)) - tone(440)
    power = np.abs(np.fft.rfft(noise)) ** 2
    assert decibels(noise, tone(440)) == pytest.approx(-15, abs=0.3)
    assert np.log2(power[1000:2000].mean() / power[2000:4000].mean()) == pytest.approx(slope, abs=0.2)


def test_speed_moves_length_and_pitch_and_silence_only_pads():
    faster = Speed(1.25).of(tone(400))
    assert (len(faster), np.abs(np.fft.rfft(faster, RATE)).argmax()) == (0.8 * RATE, 500)
    assert np.array_equal(Silence(0.5).of(tone(400)), np.pad(tone(400), RATE // 2))


def test_a_room_keeps_a_clicks_time_and_power_and_bare_walls_echo_longer():
    click = np.eye(1, RATE, 100, np.float32)[0]
    bare, soft = (Room((5, 4, 3), share, (2, 2, 1.5), (2.3, 2, 1.4)).of(click) for share in (0.15, 0.6))
    assert (len(bare), bare.argmax(), np.linalg.norm(bare)) == (RATE, 100, pytest.approx(1))
    assert np.linalg.norm(bare[1600:]) > 10 * np.linalg.norm(soft[1600:])


def test_a_codec_loses_more_at_a_lower_rate():
    wave = Noise(10, 1).of(tone(440))
    low, high = (decibels(Opus(kilobits).of(wave) - wave, wave) for kilobits in (12, 64))
    assert high + 3 < low < -3
