"""What earlier releases stored still opens, whole. The samples are never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evenvoice import pipeline, prediction, speaker_index
from evenvoice.bundles import format as bundle_format
from evenvoice.emotion import checkpoint
from evenvoice.index import header as index_header
from evenvoice.report.page import write_report
from evenvoice.results.folder import RunFolder, Sweep
from evenvoice.results.publishing import trials_table
from evenvoice.store import features
from evenvoice.store.embeddings import Embeddings
from evenvoice.sweep.study import Draw
from format_samples import settings, train_pack
from sweep.conftest import work  # noqa: F401

SAMPLES = Path(__file__).with_name("samples")


def versions(kind):
    return sorted(path.name for path in SAMPLES.glob(f"{kind}-*") if path.suffix != ".csv")


@pytest.fixture
def samples(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "samples")


def test_each_format_that_is_written_has_a_sample():
    written = {
        f"store-{features.FORMAT.removeprefix('v')}",
        f"run-{Sweep.model_fields['format'].default}",
        f"bundle-{bundle_format.FORMAT}",
        f"index-{index_header.FORMAT}",
        f"checkpoint-{checkpoint.FORMAT}",
        f"draw-{Draw.model_fields['format'].default}",
    }
    assert written <= {path.stem for path in SAMPLES.iterdir()}


@pytest.mark.parametrize("name", versions("run"))
def test_a_run_folder_gives_its_tables_again(name, samples):
    folder = RunFolder(samples / name)
    trials, table2 = (pd.read_csv(folder.path / table) for table in ("trials.csv", "table2.csv"))
    figures = trials.filter(regex="^(trial$|selected|status|test/|valid/)")
    pd.testing.assert_frame_equal(trials_table(folder, folder.read_sweep())[figures.columns], figures)
    write_report(folder, force=True)
    stable = table2.filter(regex="^(variant|ccc|discrimination_speaker)$")
    pd.testing.assert_frame_equal(pd.read_csv(folder.path / "table2.csv")[stable.columns], stable)


@pytest.mark.parametrize("store", versions("store"))
@pytest.mark.parametrize("run", versions("run"))
def test_a_sweep_resumes_without_extracting_or_training(run, store, samples, work):  # noqa: F811
    given = settings(samples / "inputs", samples / store) | {"codes": None, "emotion.length_penalty": 0}
    assert len(pipeline.run("default", samples / run, given)) == 4
    assert not work.shards and not work.trials
    fresh = pipeline.run("default", samples / "new", given | {"store.path": samples / "new-store"})
    stored = pipeline.run("default", samples / "stored", given)
    assert stored["valid/ccc"].tolist() == pytest.approx(fresh["valid/ccc"].tolist(), abs=1e-3)


@pytest.mark.parametrize("name", versions("bundle"))
def test_a_bundle_predicts_and_encodes_the_same(name, samples):
    inputs, expected = samples / "inputs", pd.read_csv(samples / name / "predictions.csv")
    moved = {"encoder.frames": inputs / "encoder", "store.path": samples / "temporary"}
    found = prediction.predict(
        samples / name / "baseline-seed0", inputs / "clips.csv", samples / "p.csv", moved
    )
    assert found["valence_pred"].tolist() == pytest.approx(expected["valence_pred"].tolist(), abs=1e-3)
    code = prediction.load_code(samples / name / "lsh-8bits-seed0")
    codes = code.encode(np.load(inputs / "voices.npz")["embeddings"])
    assert (codes == np.load(samples / name / "codes.npy")).all()


@pytest.mark.parametrize("name", versions("export"))
def test_an_export_predicts_as_its_bundle_did(name):
    expected = pd.read_csv(SAMPLES / Path(name).stem.replace("export", "bundle") / "predictions.csv")
    found = prediction.predict(SAMPLES / name, SAMPLES / "inputs/clips.csv")
    assert found["valence_pred"].tolist() == pytest.approx(expected["valence_pred"].tolist(), abs=1e-3)


@pytest.mark.parametrize("name", versions("index"))
def test_an_index_finds_the_same_speakers_and_takes_updates(name, samples):
    expected, voices = (
        pd.read_csv(samples / f"{name}.csv", dtype={"speaker": str}),
        samples / "inputs/voices.npz",
    )
    hits = speaker_index.search(samples / name, voices, k=2)
    assert hits["speaker"].tolist() == expected["speaker"].tolist()
    assert hits["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-3)
    assert speaker_index.evaluate(samples / name, voices)["top1"] == 1
    earlier = speaker_index.SpeakerIndex.open(samples / name)
    speaker_index.remove(samples / name, ["0"])
    assert set(earlier.names(np.arange(8))) == set("01234567")
    assert set(speaker_index.search(samples / name, voices, k=1)["speaker"]) == set("1234567")
    assert not list((samples / name).glob("arrays-*"))


def test_an_index_of_format_2_keeps_its_hits_and_thresholds_in_shards(samples):
    folder, voices = samples / "index-2", samples / "inputs/voices.npz"
    before = speaker_index.search(folder, voices, k=8, false_alarms=0.3)
    speaker_index.add(folder, Embeddings(np.array(["clip"]), np.ones((1, 8)), np.array(["new"])))
    speaker_index.remove(folder, "new")
    assert index_header.read_header(folder).format == index_header.FORMAT
    pd.testing.assert_frame_equal(speaker_index.search(folder, voices, k=8, false_alarms=0.3), before)


@pytest.mark.parametrize("name", versions("checkpoint"))
def test_a_pack_goes_on_from_a_checkpoint(name, samples):
    epochs = []
    (resumed,) = train_pack(samples / name, epochs.append)
    (unbroken,) = train_pack(samples / "none.safetensors", lambda epoch: None)
    assert epochs == [2, 3]
    assert resumed.curves["valid/ccc"] == pytest.approx(unbroken.curves["valid/ccc"], abs=1e-3)


@pytest.mark.parametrize("name", versions("draw"))
def test_a_searchs_draw_is_read_whole(name):
    text = (SAMPLES / name).read_text()
    assert json.loads(text).items() <= json.loads(Draw.model_validate_json(text).model_dump_json()).items()


def test_an_index_of_format_2_keeps_its_probe(samples):
    voices, stored = samples / "inputs/voices.npz", pd.read_csv(samples / "index-2.csv")
    hits = speaker_index.search(samples / "index-2", voices, k=2, mode="probe")
    assert hits["score"].tolist() == pytest.approx(stored["score"].tolist(), abs=1e-4)
