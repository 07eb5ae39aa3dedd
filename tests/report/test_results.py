import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from evenvoice.audit.shrinking import Verdict
from evenvoice.corpora.scales import Scale
from evenvoice.errors import UserError
from evenvoice.metrics.discrimination import discrimination
from evenvoice.report.calibration import residual_curves
from evenvoice.report.chosen import emotion_results
from evenvoice.report.exports import flat_table, latex_table
from evenvoice.report.page import write_report
from evenvoice.report.representation import probe_table
from evenvoice.report.speakers import majority_shares
from evenvoice.report.tables import worst_table
from evenvoice.report.terminal import summary
from evenvoice.report.tradeoff import grid_means
from evenvoice.results.publishing import trials_table
from evenvoice.results.recommendation import stacked
from evenvoice.store.results import TrialResult


@pytest.fixture(scope="module")
def folder(make_run):
    return make_run()


@pytest.fixture(scope="module")
def results(folder):
    return emotion_results(folder, folder.read_sweep())


def test_table_2_agrees_with_the_trials(folder, results):
    sweep = folder.read_sweep()
    trials = trials_table(folder, sweep).query("selected and kind == 'emotion'").set_index("variant")
    expected = trials.filter(regex="^test/(?!top|eer)").groupby("variant").mean()
    table = flat_table(results, sweep).set_index("variant")
    assert len(expected.columns) == 24
    for key, own in expected.items():
        assert table.loc[own.index, key.removeprefix("test/")].tolist() == pytest.approx(own.tolist())
    assert table.index[0] == "labels"
    assert (table["ccc/low"] < table["ccc"]).sum() == (table["ccc"] < table["ccc/high"]).sum() == 5
    assert table["synthetic"].all()


def test_only_real_gains_beat_shrinking(results):
    verdicts = {name: own.comparison and own.comparison.verdict for name, own in results.variants.items()}
    assert verdicts == {
        "baseline": None,
        "fair_speaker": Verdict.UNCLEAR,
        "shrunk": None,
        "adversarial": Verdict.BEATS,
        "calibrated": Verdict.BEATS,
    }


def test_only_a_lambda_at_an_end_is_flagged(results):
    edges = {name: own.grid_edge for name, own in results.variants.items() if own.grid_edge}
    assert edges == {"fair_speaker": "largest"}


def test_a_curve_keeps_to_the_chosen_recipe_and_to_finished_settings(make_run):
    folder = make_run(["baseline", "adversarial"])
    sweep = folder.read_sweep()
    for trial in sweep.trials:
        trial.params["dropout"] = 0.5 if trial.params.get("lambda") == 2 else 0.3
    (folder.path / "trials" / "trial1" / "result.json").unlink()
    curve = grid_means(emotion_results(folder, sweep).variants["adversarial"], trials_table(folder, sweep))
    assert curve["test/ccc"].isna().to_dict() == {0.1: True, 0.5: False}


def test_the_share_marked_as_erasing_leaves_less_even_errors_than_the_baselines(folder, results):
    grid, clips = results.variants["calibrated"].grid, results.clips
    speakers = clips.groupings["speaker"].by_output[0]
    residuals = {
        share: discrimination(stacked(folder, seeds, "test") - clips.labels, speakers).mean()
        for share, seeds in grid.items()
    }
    curve = residual_curves(results, "speaker")["test"]
    assert residuals[curve.erasing] > 1.1 * residuals[0]
    assert all(change.low <= 0 for share, change in curve.changes.items() if share < curve.erasing)


def test_the_probe_finds_the_speaker_only_where_the_layer_holds_it(results):
    table = probe_table(results, "speaker")
    assert table["accuracy"].to_dict() == pytest.approx(
        {"baseline": 1, "fair_speaker": 1, "adversarial": 1 / 12}, abs=0.05
    )
    assert table["chance"].tolist() == [1 / 12] * 3


def test_majority_shares():
    clips = pd.DataFrame({"split": "train", "speaker": [*"aaaabb", np.nan], "cluster": [*"0001111"]})
    assert {split: own.to_dict() for split, own in majority_shares(clips).items()} == {
        "train": {"a": 0.75, "b": 1}
    }


def test_the_summary_has_the_papers_tables_and_ends_with_the_answer(folder):
    notes, _, table2, honest, codes, emotion, search, synthetic = summary(folder).split("\n\n")
    assert "largest in emotion.lambdas for fair_speaker" in notes
    assert re.search(r"CCC +spread +D +floor +residual D", honest)
    assert re.search(r"adversarial .* beats shrinking", honest)
    assert "synthetic test split, mean of 2 seeds" in table2
    assert re.search(r"\nlabels( +0\.\d{3}){6}\n", table2)
    assert "calibrated*" in table2
    assert "* Needs several clips" in honest
    assert re.search(r"3 bytes +5 bytes\nlsh +0.400 +0.600 *\nnested +0.700 < +0.895 <", codes)
    assert re.search(r"80 bytes +160 bytes\npca +0.800 +0.900", codes)
    assert emotion.startswith("To rate emotion, use ")
    assert search.startswith("To search for speakers, use nested at 40 bits.\n")
    assert synthetic.startswith("This corpus is synthetic")


def test_the_worst_served_have_both_models_biases_and_a_row_for_all(results):
    compared = [results.reference, results.variants["adversarial"]]
    table, test = worst_table(results, "speaker", compared), results.manifest.query("split == 'test'")
    assert len(table) == 11 and table["", "clips"]["all 12, unsigned"] == 240
    for chosen in compared:
        biases = (chosen.predictions[..., 0].mean(axis=1) - test["valence"]).groupby(test["speaker"]).mean()
        expected = [*biases[table.index[:-1]], biases.abs().mean()]
        assert table[f"bias of {chosen.name}", "valence"].tolist() == pytest.approx(expected, abs=1e-6)


def test_the_latex_tables_are_rectangular_and_escaped(folder, results):
    text = latex_table(results, folder.read_sweep())
    tabulars = re.findall(r"\\begin\{tabular\}\{(\w+)\}.*?\\midrule\n(.*?)\\bottomrule", text, re.DOTALL)
    assert [len(rows.splitlines()) for _, rows in tabulars] == [6, 6]
    for columns, rows in tabulars:
        assert {row.count("&") + 1 for row in rows.splitlines()} == {len(columns)}
    assert text.isascii()
    assert not re.search(r"(?<!\\)_", text)
    for words in "{residual D}", "synthetic", r"95\%", "one fixed split", "2 seeds", "No speaker is left out":
        assert words in text


def test_the_latex_caption_states_the_folds_the_scale_and_who_is_left_out(cross_validation):
    sweep = cross_validation.read_sweep()
    sweep.scales = {"valence": Scale(1, 7)}
    results = emotion_results(cross_validation, sweep)
    scores = results.reference.scores.discrimination
    scores["speaker"] = replace(scores["speaker"], groups=22, left_out=2)
    for words in (
        "480 test clips of 24 speakers, pooled over the 2 folds",
        "from one seed",
        "$-$1 to 1, mapped from 1 to 7",
        "leaves out 2 of the 24 groups by speaker, which have fewer than 10 clips",
    ):
        assert words in latex_table(results, sweep)


def test_damaged_predictions_name_the_way_out(make_run):
    folder = make_run(["baseline"])
    (folder.path / "trials" / "trial0" / "predictions.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match=r"trial0.* Remove its folder, and run the sweep again"):
        summary(folder)


def test_flattening_in_two_folds_is_told_though_pooling_hides_it(make_run):
    folds = np.arange(720) % 240 // 60
    names = folds.astype(str)
    folder = make_run(["baseline", "adversarial"], [0], False, lambda clips: clips.assign(test_set=names))
    sweep, test = folder.read_sweep(), folder.read_clips().query("split == 'test'")
    labels, speakers = test[sweep.targets], test[sweep.targets].groupby(test["speaker"]).transform("mean")
    flattened = (labels - 0.9 * speakers.mul(folds[:240] < 2, axis=0)).add(0.2 * folds[:240], axis=0)
    for trial, predictions in zip(sweep.chosen(), (labels, flattened), strict=True):
        arrays = folder.arrays(trial, "predictions") | {"test": np.ascontiguousarray(predictions)}
        folder.save(trial, TrialResult(metrics=folder.result(trial)["metrics"], predictions=arrays), "")
    pooled = emotion_results(folder, sweep).variants["adversarial"].scores.discrimination["speaker"]
    assert pooled.predictions["mean"].value > pooled.labels["mean"].value
    for told in summary(folder), write_report(folder).read_text():
        assert "adversarial flattens real differences in 2 of 4 test sets or folds (0, 1)" in told
        assert "baseline flattens" not in told
