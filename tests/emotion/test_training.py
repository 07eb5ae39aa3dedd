import numpy as np
import pytest
import torch

from evenvoice.emotion.checkpoint import Checkpoint, State
from evenvoice.emotion.history import History
from evenvoice.emotion.space import EmotionSpace
from evenvoice.emotion.training import Diverged, EmotionTrainer
from toy_emotion import DEVICES, toy_clips, toy_data

CPU = torch.device("cpu")
HEADS = ["gru_transformer", "pooled"]


def pack(variant="fair_speaker", **settings):
    space = EmotionSpace(
        **{
            "learning_rate": 0.01,
            "epochs": 8,
            "min_epoch_steps": 1,
            "precision": "fp32",
            "batch_size": 64,
            "averaging_epochs": 0.5,
            "input_dropout": 0.1,
        }
        | settings
    )
    return space.packs({variant: None if variant == "baseline" else "speaker"}, [(1,)], [0])[0]


def train(trials, data, device=CPU):
    return {trial.lambda_: result for trial, result in EmotionTrainer(data, device).train(trials)}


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
        alone, packed = train([trial], data, device)[trial.lambda_], together[trial.lambda_]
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
    trials[1] = trials[1].model_copy(update={"lambda_": float("nan")})
    finished = EmotionTrainer(toy_data(*toy_clips()), CPU).train(trials)
    trial, result = next(finished)
    assert trial.lambda_ == 0.1
    assert np.isfinite(result.predictions["test"]).all()
    with pytest.raises(Diverged, match="λ = nan, seed 0: its loss became nan in epoch 1"):
        next(finished)


def interrupted(trials, data, device, checkpoint, after):
    """The results of the models that had stopped before the given epoch."""
    results = {}

    def on_epoch(epoch, histories):
        if epoch > after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        for trial, result in EmotionTrainer(data, device).train(trials, on_epoch, checkpoint):
            results[trial.lambda_] = result
    return results


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("head", "variant", "averaging"),
    [("pooled", "fair_speaker", 0.5), ("pooled", "adversarial", 0), ("gru_transformer", "group_dro", 2)],
)
def test_a_pack_goes_on_from_its_checkpoint_as_if_unbroken(head, variant, averaging, device, tmp_path):
    data, checkpoint = toy_data(*toy_clips()), Checkpoint(tmp_path / "pack", 0)
    trials = pack(variant, head=head, lambdas=[0.05, 3, 30], patience=3, averaging_epochs=averaging)
    unbroken = train(trials, data, device)
    last = max(len(result.curves["train/loss"]) for result in unbroken.values())
    results, epochs = interrupted(trials, data, device, checkpoint, last - 2), []
    for trial, result in EmotionTrainer(data, device).train(
        trials, lambda epoch, _: epochs.append(epoch), checkpoint
    ):
        assert results.setdefault(trial.lambda_, result) is result
    assert epochs == [last - 1, last]
    tolerance = 0 if device == CPU else 2e-3
    for penalty, expected in unbroken.items():
        for part in "curves", "weights", "predictions":
            for name, values in getattr(expected, part).items():
                np.testing.assert_allclose(getattr(results[penalty], part)[name], values, 0, tolerance)


def test_part_of_a_pack_goes_on_from_the_whole_packs_checkpoint(tmp_path):
    data, checkpoint = toy_data(*toy_clips()), Checkpoint(tmp_path / "pack", 0)
    trials = pack(lambdas=[0.1, 1, 4], epochs=5)
    interrupted(trials, data, CPU, checkpoint, 3)
    ((_, resumed),) = EmotionTrainer(data, CPU).train(trials[2:], checkpoint=checkpoint)
    for name, curve in train(trials, data)[4].curves.items():
        assert resumed.curves[name] == pytest.approx(curve, abs=1e-4)


def test_no_damaged_checkpoint_is_taken_for_a_sound_one(tmp_path):
    checkpoint = Checkpoint(path := tmp_path / "pack", 0)
    checkpoint.save(State({"loss": [0.5]}, {"weights": np.ones((2, 3), np.float32), "step": np.array(7.0)}))
    whole = path.read_bytes()
    assert checkpoint.load().arrays["step"].shape == ()
    for at in range(len(whole)):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            assert checkpoint.load() is None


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
