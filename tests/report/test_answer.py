"""What validation recommends, and what the answer says of it."""

import shutil

import numpy as np
import pytest

from evenvoice.report import code_tables
from evenvoice.report.answer import answers
from evenvoice.report.contents import Report
from evenvoice.results.code_choice import chosen_codes, recommended_code
from evenvoice.results.folder import RunFolder
from evenvoice.results.recommendation import recommend
from evenvoice.store.results import TrialResult


def rewrite(folder, name, metrics=(), **arrays):
    """Changes the chosen trials of a variant or code. Each of `arrays` maps that array to the new one."""
    for trial in folder.read_sweep().chosen():
        if trial.name == name:
            own = folder.arrays(trial, "predictions")
            own |= {key: change(own[key]) for key, change in arrays.items()}
            folder.save(
                trial,
                TrialResult(metrics=folder.result(trial)["metrics"] | dict(metrics), predictions=own),
                "",
            )


def advice(folder):
    found = recommend(folder, folder.read_sweep())
    return found.best.trial.name, found.best.ground, found.for_lone_clips.trial.name


def answer(folder, kind="emotion"):
    found = answers(Report.of(folder))[kind]
    return found.points | {"headline": found.headline}


@pytest.mark.parametrize(
    ("variants", "expected"),
    [
        (["baseline", "fair_speaker", "adversarial"], ("adversarial", "more even", "adversarial")),
        (["baseline", "shrunk"], ("baseline", "unrivalled", "baseline")),
        (["fair_speaker", "adversarial"], ("adversarial", "accuracy", "adversarial")),
    ],
)
def test_validation_recommends_a_real_gain(make_run, variants, expected):
    assert advice(make_run(variants, codes=False, bias=0.2)) == expected


def test_a_variant_that_only_shrinks_is_no_help_though_its_errors_are_more_even(make_run):
    folder = make_run(["baseline", "fair_speaker"], codes=False)
    trials = (
        Report.of(folder).trials.query("selected").groupby("variant")["valid/discrimination_residual"].mean()
    )
    assert trials["fair_speaker"] < 0.8 * trials["baseline"]
    for name in trials.index:
        rewrite(folder, name, {"valid/ccc": 0.9})
    assert advice(folder) == ("baseline", "unbeaten", "baseline")
    assert answer(folder)["headline"] == "To rate emotion, use baseline. No variant is shown to help."
    assert "test clips must not choose" in answer(folder)["How sure"]


@pytest.mark.parametrize(("accuracy", "expected"), [(0.89, "adversarial"), (0.87, "baseline")])
def test_evenness_may_cost_only_a_little_accuracy(make_run, accuracy, expected):
    folder = make_run(["baseline", "adversarial"], codes=False, bias=0.2)
    rewrite(folder, "baseline", {"valid/ccc": 0.9})
    rewrite(folder, "adversarial", {"valid/ccc": accuracy})
    assert advice(folder)[0] == expected


def test_chance_alone_is_seldom_taken_for_a_gain(make_run):
    folder, random = make_run(["baseline", "adversarial"], [0], codes=False), np.random.default_rng(0)
    labels = folder.read_clips().query("split == 'valid'")[["valence", "arousal"]].to_numpy()

    def biased(_):
        return labels + random.normal(0, 0.05, (12, 2)).repeat(20, axis=0)

    mistakes = 0
    for _ in range(20):
        for name in "baseline", "adversarial":
            rewrite(folder, name, {"valid/ccc": 0.9}, valid=biased)
        mistakes += advice(folder)[0] != "baseline"
    assert mistakes <= 1


def test_four_validation_speakers_are_too_few(make_run):
    def fewer(clips):
        return clips.assign(speaker=clips["speaker"].mask(clips["speaker"].between("s16", "s23")))

    folder = make_run(["baseline", "adversarial"], codes=False, bias=0.2, edit=fewer)
    assert advice(folder)[:2] == ("adversarial", "accuracy")
    for name in "baseline", "adversarial":
        rewrite(folder, name, {"valid/ccc": 0.9})
    assert advice(folder)[:2] == ("baseline", "few speakers")


def test_the_test_clips_judge_the_recommendation_and_never_change_it(make_run):
    folder = make_run(["baseline", "adversarial"], codes=False, bias=0.2)
    assert "12 test speakers confirm" in answer(folder)["How sure"]
    offsets = np.resize([0.3, -0.3], 12).repeat(20)[:, None]
    rewrite(folder, "adversarial", {"test/ccc": 0}, test=lambda old: old + offsets)
    said = answer(folder)
    assert said["headline"] == "To rate emotion, use adversarial."
    assert "clearly less even" in said["How sure"] and "merely pulling" in said["How sure"]


def test_a_cross_validation_has_one_answer_from_all_its_folds(cross_validation, tmp_path):
    said = answer(cross_validation)
    assert said["headline"] == "To rate emotion, use calibrated." and "takes baseline" in said["Lone clips"]
    assert said["Accuracy"].startswith("In cross-validation on 480 test clips of 24 speakers")
    assert "also helped to choose this model" in said["How sure"] and "confirm" not in said["How sure"]
    assert (
        "400 test queries, among 12 enrolled speakers in each fold"
        in answer(cross_validation, "codes")["Accuracy"]
    )

    earlier = RunFolder(shutil.copytree(cross_validation.path, tmp_path / "earlier"))
    earlier.write_sweep(earlier.read_sweep().model_copy(update={"ranking": None}))
    assert advice(earlier) == advice(cross_validation) == ("calibrated", "more even", "baseline")


def test_the_recommended_code_is_the_smallest_good_one_that_has_a_model(make_run):
    folder = make_run([])
    said = answer(folder, "codes")
    assert said["headline"] == "To search for speakers, use nested at 40 bits."
    assert said["Cost"] == "It stores 5 bytes for each speaker, where the whole embedding takes 768."
    rewrite(folder, "nested")
    for path in folder.path.glob("trials/*/result.json"):
        if '"nested"' in path.read_text():
            path.with_name("model.safetensors").unlink()
    assert code_tables.named(recommended_code(chosen_codes(folder, folder.read_sweep()))) == "pca at 40 units"
    assert answer(folder, "codes")["Why"].startswith("Of the codes that are saved as models")


def test_the_answer_gives_the_baselines_accuracy_without_speakers_and_names_the_seeds(make_run):
    folder = make_run(
        ["baseline", "adversarial"], bias=0.2, edit=lambda clips: clips.drop(columns=["speaker", "cluster"])
    )
    said = answer(folder)
    assert "use adversarial" in said["headline"] and "The baseline's is 0." in said["Accuracy"]
    assert all("means over 2 seeds" in answer(folder, kind)["Accuracy"] for kind in ("emotion", "codes"))


def test_a_code_that_finds_every_query_claims_no_certainty(make_run):
    folder = make_run([], [0])
    rewrite(folder, "lsh", {"test/top1": 1.0}, found=lambda _: np.full(10, 20.0))
    estimate = code_tables.top1(chosen_codes(folder, folder.read_sweep())[0])
    assert estimate.value == 1 and np.isnan(estimate.low)


def test_where_no_code_of_bits_is_as_good_the_answer_still_names_the_best(make_run):
    folder = make_run([], [0])
    rewrite(folder, "dense", {"valid/top1": 0.99})
    said = answer(folder, "codes")
    assert "use dense" in said["headline"] and "It stores 5 bytes, and scores 89.5%" in said["Smaller"]


def test_a_codes_interval_draws_whole_speakers(make_run):
    folder = make_run([], [0])
    rewrite(folder, "lsh", {"test/top1": 0.5}, found=lambda _: np.resize([0.0, 20.0], 10))
    estimate = code_tables.top1(chosen_codes(folder, folder.read_sweep())[0])
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((0.5, 0.2, 0.8))
