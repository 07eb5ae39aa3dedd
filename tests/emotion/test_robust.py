"""Synthetic features in which each speaker's room moves the ratings, unless training has seen other rooms."""

from types import SimpleNamespace

import numpy as np
import pytest

from evenvoice.emotion.data import emotion_data
from evenvoice.emotion.space import EmotionSpace, EmotionTrial
from evenvoice.emotion.training import EmotionTrainer
from evenvoice.extraction.conditions import KINDS, condition
from evenvoice.results.choice import choose
from evenvoice.results.folder import Trial
from toy_emotion import DEVICES, toy_clips


@pytest.mark.parametrize("device", DEVICES)
def test_perturbed_copies_even_out_the_errors_of_speakers_in_new_rooms(device):
    (clips, _), random = toy_clips(speakers=20), np.random.default_rng(0)
    cues, acoustics = random.normal(size=(3, 24)), random.normal(0, 0.4, (16, 24))
    rooms = random.normal(size=(20, 16)) @ acoustics
    rows = clips[["valence", "arousal", "dominance"]].to_numpy() @ cues + rooms[clips["speaker"]]
    rows += random.normal(0, 0.1, rows.shape)
    copied = np.flatnonzero(clips["split"] == "train")
    rows = np.vstack([rows, rows[copied] + random.normal(size=(len(copied), 16)) @ acoustics])
    data = emotion_data(clips, lambda *_: rows[:, None].astype(np.float32), 32, copied, is_longer=False)
    space = EmotionSpace(
        variants=["baseline", "robust"], lambdas=[1e-6, 2], epochs=6, learning_rate=0.01, input_dropout=0
    )
    packs = space.packs(dict.fromkeys(space.variants), [(1,)], [0])
    trained = {trial: result for pack in packs for trial, result in EmotionTrainer(data, device).train(pack)}
    baseline, damped, penalised = (own.metrics["test/discrimination_residual"] for own in trained.values())
    assert penalised < 0.8 * damped and damped < baseline
    assert all(EmotionTrial.of(trial.params()) == trial for trial in trained)


def test_a_condition_has_only_the_kinds_asked_for_and_changes_every_clip_alike_each_time():
    assert tuple(KINDS) == EmotionSpace().perturbations
    assert {type(step).__name__ for seed in range(20) for step in condition(seed, ["level"]).steps} == {
        "Level"
    }
    wave = np.random.default_rng(0).normal(0, 0.1, 1600).astype(np.float32)
    for seed in range(20):
        changed = condition(seed, KINDS).of(wave)
        assert changed.dtype == np.float32 and 0.002 < changed.std() < 3
        assert np.array_equal(changed, condition(seed, KINDS).of(wave))
        assert not np.array_equal(changed, wave)


@pytest.mark.parametrize(("residuals", "chosen"), [([0.05, 0.04, 0.03], 4), ([np.nan] * 3, 1)])
def test_the_chosen_lambda_has_the_most_even_errors_that_cost_next_to_no_accuracy(residuals, chosen):
    figures = dict(zip([1, 4, 8], zip([0.75, 0.745, 0.73], residuals, strict=True), strict=True))
    shared = {"variant": "robust", "seed": 0, "ccc_share": 0.9}
    trials = [
        Trial(key=str(one), kind="emotion", params=shared | {"lambda": one}, data_fingerprint="")
        for one in figures
    ]

    def result(trial):
        ccc, residual = figures[trial.params["lambda"]]
        return {"metrics": {"valid/ccc": ccc, "valid/discrimination_residual": residual}}

    assert [trial.params["lambda"] for trial in choose(SimpleNamespace(result=result), trials)] == [chosen]
