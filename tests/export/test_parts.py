"""The outer graph cuts, repeats and leaves out what `predict` does."""

import numpy as np
import onnx
import onnxruntime
import pytest

from evenvoice.bundles.format import Lengths
from evenvoice.bundles.lengths import UNRECORDED
from evenvoice.bundles.sources import as_clips
from evenvoice.bundles.windows import in_parts, whole_clips
from evenvoice.corpora.audio import read_clip
from evenvoice.corpora.levels import is_silent
from evenvoice.export.parts import whole_model
from evenvoice.locations import located
from random_bundles import LENGTHS


def rater(part, lengths):
    model = whole_model(part, lengths, 2)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda wave: session.run(None, {"waveform": wave[None].astype(np.float32)})[0][0]


def as_predict_measures(wave, lengths):
    measures, weights = [], []
    with as_clips([wave], 16_000) as clips:
        whole = read_clip(located(clips["path"][0]))
        parts = in_parts(whole_clips(clips), lengths)
    for start, end, repetition in zip(parts["start"], parts["end"], parts["_perturbation"], strict=True):
        if not is_silent(part := whole[round(start * 16_000) : round(end * 16_000)], is_8_bit=False):
            weights.append(len(part))
            part = repetition.of(part) if repetition else part
            measures.append([len(part), np.square(part).mean()])
    return np.average(measures, axis=0, weights=weights)


@pytest.mark.parametrize("lengths", [LENGTHS, UNRECORDED, Lengths(shortest=2.1, typical=2.5, longest=2.6)])
def test_a_clip_of_any_length_has_the_parts_that_predict_gives_it(lengths, measuring_part, capfd):
    rate, rng = rater(measuring_part, lengths), np.random.default_rng(0)
    shortest, longest = (round(16_000 * limit) for limit in (lengths.shortest or 1, lengths.longest))
    edges = [1600, shortest - 1, shortest, longest, longest + 1, 81_600]
    for size in [*edges, *rng.integers(1600, 400_000, 8)]:
        wave = rng.normal(0, 0.1, size) * rng.uniform(0.1, 1, size // 800 + 1).repeat(800)[:size]
        wave[100_000:220_000] = 0
        assert rate(wave) == pytest.approx(as_predict_measures(wave.astype(np.float32), lengths), rel=1e-4)
    assert not capfd.readouterr().err


def test_what_predict_finds_silent_or_too_short_gets_nan(measuring_part):
    rate, rng, verdicts = rater(measuring_part, LENGTHS), np.random.default_rng(0), []
    for _ in range(100):
        noise = rng.normal(size=rng.integers(1600, 20_000))
        noise = noise if rng.random() < 0.5 else np.convolve(noise, np.ones(40) / 6, "same")
        swell = 1 + rng.uniform(0, 0.6) * np.sin(np.arange(len(noise)) / 1000)
        wave = (10 ** rng.uniform(-5.2, -2.4) * noise * swell + rng.choice([0, 0.01])).astype(np.float32)
        verdicts.append(is_silent(wave, is_8_bit=False))
        assert np.isnan(rate(wave)).all() == verdicts[-1]
    assert 20 < sum(verdicts) < 80
    for wave in np.zeros(100_000), *(rng.normal(0, 0.1, size) for size in (0, 1, 1599)):
        assert np.isnan(rate(wave)).all()
