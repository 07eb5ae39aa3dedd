import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from evenvoice import prediction
from evenvoice.bundles import writing
from evenvoice.bundles.best_model import find_bundle
from evenvoice.bundles.format import read_description, require_intact
from evenvoice.bundles.mlmodel import ALL_FILES
from evenvoice.config.space import Space
from evenvoice.dataset.corpus import open_corpus
from evenvoice.errors import UserError
from evenvoice.report.terminal import summary
from evenvoice.results.folder import RunFolder
from evenvoice.results.recommendation import recommend
from tiny_checkpoints import save_hubert


@pytest.fixture
def run(pooled_run, tmp_path):
    return RunFolder(shutil.copytree(pooled_run, tmp_path / "run"))


@pytest.fixture
def clip(held_out):
    return pd.read_csv(held_out)["path"][0]


def write(run):
    sweep = run.read_sweep()
    space = Space.model_validate(sweep.space)
    writing.write_bundles(run, sweep, open_corpus(space.corpus_settings))


def states(run):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in run.path.glob("models/*/*")}


def edit(bundle, **changes):
    path = bundle / "bundle.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_every_selected_model_with_weights_has_a_bundle(run):
    paths = writing.bundle_paths(run, run.read_sweep())
    selected = pd.read_csv(run.path / "trials.csv").query("selected and method != 'itq'")
    assert paths.keys() == set(selected["trial"])
    assert set(paths.values()) == set((run.path / "models").iterdir())
    assert all({file.name for file in path.iterdir()} == set(ALL_FILES) for path in paths.values())


def test_the_card_gives_figures_and_names_no_speaker_or_path(run, small_corpus):
    trial = pd.read_csv(run.path / "trials.csv").query("selected and variant == 'fair_speaker'").iloc[0]
    card = (run.path / "models" / "fair_speaker-seed0" / "README.md").read_text()
    assert f"| Test CCC | {trial['test/ccc']:.3f} | {trial['test/ccc/valence']:.3f} |" in card
    assert f"| D by speaker | {trial['test/discrimination_speaker']:.3f} |" in card
    assert "| train | 32 | 4 | 16 female, 16 male |" in card and "1 to 7" in card
    for path in [*run.path.glob("models/*/README.md"), *run.path.glob("models/*/bundle.json")]:
        text = path.read_text()
        assert "synthetic0" not in text and str(small_corpus.parent) not in text
        assert path.suffix == ".json" or ("synthetic speech" in text and str(run.path.parents[1]) not in text)


def test_only_what_is_damaged_or_outdated_is_written_again(run):
    write(run)
    models, before = run.path / "models", states(run)
    write(run)
    assert states(run) == before

    shutil.copytree(models / "shrunk-seed0", models / "mine-seed0")
    (models / "baseline-seed0" / "model.safetensors").write_bytes(b"cut")
    (models / "calibrated-seed0" / "MLmodel").unlink()
    sweep = run.read_sweep()
    sweep.selected.remove(read_description(models / "shrunk-seed0").trial)
    run.write_sweep(sweep.model_copy(update={"ranking": None}))
    write(run)
    after = states(run)
    assert {path.parent.name for path in before if before[path] != after.get(path)} == {
        "baseline-seed0",
        "calibrated-seed0",
        "shrunk-seed0",
    }
    assert (models / "mine-seed0" / "bundle.json").exists() and not (models / "shrunk-seed0").exists()
    require_intact(models / "baseline-seed0", read_description(models / "baseline-seed0"))


@pytest.mark.parametrize("steps", [0, 1, 7])
def test_an_interrupted_bundle_is_never_loaded_and_the_next_run_mends_it(run, steps, monkeypatch):
    def interrupting(source, target, replace=Path.replace, moves=iter(range(steps))):  # noqa: B008
        if next(moves, None) is None:
            raise KeyboardInterrupt
        replace(source, target)

    write(run)
    files, bundle = set(run.path.glob("models/**/*")), run.path / "models" / "baseline-seed0"
    (bundle / "README.md").write_text("outdated")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupting)
        write(run)
    with pytest.raises(UserError, match="of a finished run"):
        prediction.load_model(bundle)
    write(run)
    assert set(run.path.glob("models/**/*")) == files
    assert "Limits of use" in (bundle / "README.md").read_text()


def test_a_users_files_in_a_bundle_outlast_its_replacement_and_removal(run):
    notes = [run.path / "models" / name / "notes.txt" for name in ("baseline-seed0", "shrunk-seed0")]
    for path in notes:
        path.write_text("mine")
        path.with_name("README.md").unlink()
    sweep = run.read_sweep()
    sweep.selected.remove(read_description(notes[1].parent).trial)
    run.write_sweep(sweep.model_copy(update={"ranking": None}))
    write(run)
    assert notes[0].exists() and notes[0].with_name("README.md").exists()
    assert list(notes[1].parent.iterdir()) == [notes[1]]


def test_writing_bundles_imports_neither_torch_nor_mlflow(run):
    shutil.rmtree(run.path / "models")
    program = (
        "import sys, pathlib; from evenvoice.pipeline import *; from evenvoice.extraction.shards import *;"
        "run = RunFolder(pathlib.Path(sys.argv[1])); sweep = run.read_sweep(); space = Space(**sweep.space);"
        "write_bundles(run, sweep, open_corpus(space.corpus_settings));"
        "sys.exit(bool({'torch', 'mlflow', 'ray'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", program, run.path], check=True)
    assert (run.path / "models" / "baseline-seed0").is_dir()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda bundle: edit(bundle, format=4, head="new"), "format 4, and this evenvoice reads up to 3"),
        (lambda bundle: edit(bundle, head="new"), "head .new., which comes from a plug-in"),
        (lambda bundle: edit(bundle, scales={"valence": {"lowest": 7}}), "damaged at scales"),
        (lambda bundle: edit(bundle, scales={}), "needs a scale or classes"),
        (lambda bundle: edit(bundle, layers=[1]), "do not fit"),
        (lambda bundle: edit(bundle, layers=[0, 9]), "do not fit"),
        (lambda bundle: (bundle / "bundle.json").write_text('{"format": 1, "na'), "bundle.json is damaged"),
        (lambda bundle: (bundle / "bundle.json").write_text("[]"), "bundle.json is damaged"),
        (lambda bundle: (bundle / "bundle.json").unlink(), "has no bundle.json"),
        (
            lambda bundle: (bundle / "model.safetensors").write_bytes(b"cut"),
            "model.safetensors is missing, dam",
        ),
        (shutil.rmtree, "no model folder"),
    ],
)
def test_a_damaged_or_newer_bundle_is_named(baseline, clip, damage, message):
    damage(baseline)
    with pytest.raises(UserError, match=message):
        prediction.load_model(baseline).predict(clip)


def test_a_moved_encoder_is_taken_only_at_its_revision(baseline, clip, tmp_path):
    expected, encoder = (
        prediction.load_model(baseline).predict(clip),
        read_description(baseline).frame_encoder,
    )
    moved = shutil.copytree(encoder.name, tmp_path / "moved")
    edit(baseline, frame_encoder={"name": str(tmp_path / "gone"), "revision": encoder.revision})
    with pytest.raises(UserError, match=r"not at .*gone. Set encoder\.frames"):
        prediction.load_model(baseline)
    assert prediction.load_model(baseline, [f"encoder.frames={moved}"]).predict(clip).equals(expected)
    with pytest.raises(UserError, match="not the encoder that the model was trained with"):
        prediction.load_model(baseline, [f"encoder.frames={save_hubert(moved, layer_norm_eps=0.1)}"])

    edit(baseline, frame_encoder={"name": "someone/hubert", "revision": "abc123"})
    snapshot = shutil.copytree(encoder.name, tmp_path / "abc123")
    found = prediction.load_model(baseline, [f"encoder.frames={snapshot}"]).predict(clip)
    # Under its new name the model is timed anew, and may take its other path.
    pd.testing.assert_frame_equal(found, expected, atol=0.02)
    with pytest.raises(UserError, match="snapshots/abc123"):
        prediction.load_model(baseline, [f"encoder.frames={moved}"])


def test_only_calibration_needs_the_speaker_encoder(baseline, clip, tmp_path):
    model = prediction.load_model(baseline, [f"encoder.speaker={tmp_path / 'gone'}"])
    assert len(model.predict(clip)) == 1
    with pytest.raises(UserError, match=r"Set encoder\.speaker"):
        model.predict(clip, calibrate="clusters")


def test_a_run_folder_stands_for_what_validation_recommends(paper_run, tmp_path, caplog):
    run = shutil.copytree(paper_run, tmp_path / "run")
    folder = RunFolder(run)
    sweep = folder.read_sweep()
    best = writing.bundle_path(folder, recommend(folder, sweep).best.trial)
    assert f"models/{best.name}" in summary(folder)
    assert "Its sweep recommends this model." in (best / "README.md").read_text()
    assert f"Its sweep recommends {best.name}." in (run / "models/shrunk-seed0/README.md").read_text()

    order = ["calibrated", "fair_speaker", "baseline", "shrunk"]
    sweep.ranking.sort(key=lambda rank: order.index(rank.variant))
    folder.write_sweep(sweep)
    lone = writing.bundle_paths(folder, sweep)[sweep.ranking[1].trials[0]]
    with caplog.at_level(logging.INFO, "evenvoice"):
        assert prediction.load_model(run).folder == lone and lone.name.startswith("fair_speaker")
        assert "suits a lone clip. Validation recommends calibrated-seed" in caplog.text
        assert find_bundle(run, to_calibrate=True).name.startswith("calibrated")
        shutil.rmtree(lone)
        assert find_bundle(run).name.startswith("fair_speaker")
        assert f"because {lone.name} is not in models/" in caplog.text

    shutil.rmtree(run / "models")
    with pytest.raises(UserError, match="no emotion model"):
        prediction.load_model(run)
