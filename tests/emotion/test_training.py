import numpy as np
import pytest
import torch

from evenvoice.emotion.space import EmotionSpace
from evenvoice.emotion.training import EmotionTrainer, History
from toy_emotion import DEVICES, toy_clips, toy_data

CPU = torch.device("cpu")
HEADS = ["gru_transformer", "pooled"]


def pack(variant="fair_speaker", **settings):
    space = EmotionSpace(
        **{
            "learning_rate": 0.01,
            "epochs": 8,
            "precision": "fp32",
            "batch_size": 64,
            "averaging_epochs": 0.5,
            "input_dropout": 0.1,
        }
        | settings
    )
    return space.packs({variant: None if variant == "baseline" else "speaker"}, [(1,)], [0])[0]


def train(trials, data, device=CPU):
    return {trial.penalty: result for trial, result in EmotionTrainer(data, device).train(trials)}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("head", HEADS)
def test_a_model_in_a_pack_equals_that_model_alone_even_when_others_stop_early(head, device):
    data = toy_data(*toy_clips())
    trials = pack(
        head=head, lambdas=[0.05, 0.5, 3, 30], patience=2, epochs=12, optimiser="adam", weight_decay=1e-3
    )
    together = train(trials, data, device)
    assert len({len(result.curves["train/loss"]) for result in together.values()}) > 1
    for trial in trials:
        alone, packed = train([trial], data, device)[trial.penalty], together[trial.penalty]
        assert alone.metrics == pytest.approx(packed.metrics, abs=1e-3, nan_ok=True)
        np.testing.assert_allclose(alone.curves["train/loss"], packed.curves["train/loss"], rtol=1e-3)
        np.testing.assert_allclose(alone.predictions["test"], packed.predictions["test"], atol=2e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("head", HEADS)
def test_models_learn_and_the_penalty_lowers_discrimination(head, device):
    data = toy_data(*toy_clips(speakers=40))
    results = train(pack(head=head, lambdas=[0.01, 2], precision="auto"), data, device)
    light, heavy = (results[penalty].curves["valid/discrimination_speaker"][-1] for penalty in (0.01, 2))
    assert results[0.01].metrics["test/ccc"] > 0.85
    assert heavy < 0.8 * light


def test_test_labels_change_nothing_but_test_figures():
    clips, frames = toy_clips()
    honest = train(pack(lambdas=0.3), toy_data(clips, frames))[0.3]
    clips.loc[clips["split"] == "test", ["valence", "arousal", "dominance"]] *= -1
    flipped = train(pack(lambdas=0.3), toy_data(clips, frames))[0.3]
    assert np.array_equal(honest.predictions["test"], flipped.predictions["test"])
    assert honest.curves == flipped.curves
    assert flipped.metrics["test/ccc"] < 0 < honest.metrics["test/ccc"]


def test_the_saved_model_is_the_chosen_epochs():
    data = toy_data(*toy_clips())
    long = train(pack(lambdas=1, epochs=12), data)[1]
    chosen = int(long.metrics["chosen_epoch"])
    assert chosen < 12
    assert long.metrics["valid/ccc"] == pytest.approx(long.curves["valid/ccc"][chosen - 1])
    assert np.array_equal(
        train(pack(lambdas=1, epochs=chosen), data)[1].predictions["test"], long.predictions["test"]
    )


def test_a_later_best_hands_the_choice_to_an_earlier_runner_up():
    history = History(pack(lambdas=1)[0])
    for epoch, (ccc, unfairness) in enumerate([(0.60, 0.1), (0.65, 0.2), (0.70, 0.3)]):
        scores = {"valid/ccc": ccc, "valid/discrimination_speaker": unfairness}
        history.add(scores, {"weight": torch.tensor(epoch)}, np.zeros(1))
    epoch, (weights, _) = next(iter(history.contenders.items()))
    assert epoch == weights["weight"] == 1


@pytest.mark.parametrize("head", HEADS)
def test_a_model_that_diverges_fails_alone(head):
    trials = pack(head=head, lambdas=[0.1, 0.2], epochs=3)
    trials[1] = trials[1].model_copy(update={"penalty": float("nan")})
    finished = EmotionTrainer(toy_data(*toy_clips()), CPU).train(trials)
    trial, result = next(finished)
    assert trial.penalty == 0.1
    assert np.isfinite(result.predictions["test"]).all()
    with pytest.raises(FloatingPointError, match="no epoch has a defined validation CCC"):
        next(finished)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "variant", ["random_groups", "fair_residual", "fair_corrected", "adversarial", "group_dro"]
)
def test_each_rivals_lambda_changes_its_own_model_only(variant, device):
    data, trials = toy_data(*toy_clips()), pack(variant, lambdas=[0.1, 4], epochs=3)
    together, alone = train(trials, data, device), train(trials[1:], data, device)
    assert together[4].curves["valid/ccc"] == pytest.approx(alone[4].curves["valid/ccc"], abs=1e-3)
    assert together[4].curves["valid/ccc"][1:] != pytest.approx(
        together[0.1].curves["valid/ccc"][1:], abs=1e-4
    )
    assert not any(name.startswith(("adversary", "dro")) for name in together[4].weights)
