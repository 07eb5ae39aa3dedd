import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile

from evenvoice import prediction
from evenvoice.bundles import robustness
from evenvoice.cli import main
from evenvoice.corpora.audio import read_clip
from evenvoice.errors import UserError
from evenvoice.report.page import write_report
from evenvoice.report.robustness import robustness_text, section
from evenvoice.results.folder import RunFolder
from evenvoice.results.robustness import stored_robustness

TARGETS = ["valence", "arousal", "dominance"]


def test_a_move_is_what_predict_gives_for_the_changed_audio_in_label_sd(baseline, clips):
    found = prediction.robustness(baseline, clips[:1])
    wave, model = read_clip(clips["path"][0]), prediction.load_model(baseline)
    changed = [wave, *(change.of(wave) for change in robustness.CHANGES.values())]
    # The ratings run from 1 to 7, and the labels from -1 to 1.
    ratings = model.predict(changed, 16_000, window=0).filter(like="_pred").to_numpy() / 3
    expected = (ratings[1:] - ratings[0]) / clips.query("split == 'train'")[TARGETS].std(ddof=0).to_numpy()
    assert np.abs(expected).max() > 0.01
    assert found.shifts.to_numpy() == pytest.approx(expected, abs=1e-3)
    assert found.sizes.to_numpy() == pytest.approx(np.abs(expected).mean(1), abs=1e-3)


def test_the_command_prints_every_speaker_and_leaves_no_audio_behind(baseline, held_out, tmp_path, capsys):
    command = ["robustness", str(baseline), str(held_out), f"store.path={tmp_path / 'store'}", "--clips", "2"]
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["unit"], found["clips"], list(found["changes"])) == (
        "label sd",
        2,
        list(robustness.CHANGES),
    )
    own = found["changes"]["telephone band"]
    assert len(own["speakers"]) == 2
    assert pd.DataFrame(own["speakers"]).mean(axis=1).to_dict() == pytest.approx(own["shift"])
    assert not list((tmp_path / "store").iterdir())


def test_bad_clips_are_left_out_and_an_earlier_model_names_its_unit(baseline, clips, tmp_path, caplog):
    description = json.loads((baseline / "bundle.json").read_text())
    del description["label_deviations"]
    (baseline / "bundle.json").write_text(json.dumps(description))
    soundfile.write(silent := tmp_path / "silent.wav", np.zeros(16_000), 16_000)
    text = robustness_text(prediction.robustness(baseline, [silent, clips["path"][0]]))
    assert "1 of 2 clips cannot be used" in caplog.text
    assert "1 clip move, in units of a scale of -1 to 1" in text and "speaker" not in text
    with pytest.raises(UserError, match=r"1 of 1 clips cannot be used.*silent"):
        prediction.robustness(baseline, silent)


@pytest.mark.parametrize(("most", "sizes"), [(4, [1] * 4), (24, [8] * 3), (500, [8] * 12)])
def test_a_sample_has_enough_clips_of_each_speaker_that_it_draws(most, sizes, clips):
    sample = robustness.sample_of(clips.astype({"path": "str"}), most)
    assert sample.groupby("speaker").size().tolist() == sizes


def test_a_sweep_measures_its_models_once_for_the_cards_and_the_report(
    run_sweep, pooled_settings, held_out, tmp_path, monkeypatch
):
    settings = [*pooled_settings, "codes=none", "emotion.variants=[baseline, shrunk]"]
    folder = RunFolder(run_sweep(tmp_path / "run", *settings, "emotion.robustness_clips=2"))
    sizes = section(SimpleNamespace(folder=folder, sweep=folder.read_sweep()))["sizes"]
    alone = prediction.robustness(model := folder.path / "models" / "baseline-seed0", held_out, clips=2)
    assert sizes.loc["baseline"].tolist() == pytest.approx(alone.sizes.tolist(), abs=1e-3)
    assert sizes.loc["shrunk"].tolist() == pytest.approx((0.7 * alone.sizes).tolist(), abs=1e-3)
    card = (model / "README.md").read_text()
    assert f"| telephone band | {sizes.loc['baseline', 'telephone band']:.3f} |" in card
    page = write_report(folder).read_text()
    assert 'id="robustness"' in page and "telephone band" in page
    monkeypatch.delattr(robustness, "measure")
    run_sweep(folder.path, *settings, "emotion.robustness_clips=2")
    assert (model / "README.md").read_text() == card
    run_sweep(folder.path, *settings)
    assert "Robustness" not in (model / "README.md").read_text()


def test_a_cross_validation_pools_its_folds_test_clips(run_sweep, pooled_settings, tmp_path):
    settings = ["codes=none", "emotion.variants=baseline", "data.folds=2", "emotion.robustness_clips=2"]
    folder = RunFolder(run_sweep(tmp_path / "run", *pooled_settings, *settings))
    (found,) = stored_robustness(folder, folder.read_sweep()).values()
    assert (found.clips, len(found.by_speaker)) == (2, 2)
    assert "by the folds' own models" in (folder.path / "models/baseline-seed0/README.md").read_text()
