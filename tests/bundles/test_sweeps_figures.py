"""From audio, a bundle gives what its sweep gave from stored features."""

import numpy as np
import pandas as pd
import pytest
import soundfile

from evenvoice import prediction
from evenvoice.audit import audit
from evenvoice.bundles.format import read_description
from evenvoice.codes.protocol import retrieval_sets
from evenvoice.errors import UserError
from evenvoice.metrics.retrieval import top_k_credit
from processes import evenvoice
from ray_cluster import ray_cluster

PREDICTED = ["valence_pred", "arousal_pred", "dominance_pred"]


def assert_as_in_sweep(table, run, name):
    swept = pd.read_csv(run / "predictions" / f"{name}.csv", index_col="id")
    assert np.allclose(table.set_index("id").loc[swept.index, PREDICTED], 4 + 3 * swept[PREDICTED], atol=1e-4)


@pytest.mark.parametrize("variant", ["baseline", "fair_speaker", "shrunk", "calibrated"])
@pytest.mark.parametrize(("run", "seed"), [("pooled_run", 0), ("paper_run", 1)])
def test_the_test_clips_get_the_sweeps_predictions(run, seed, variant, held_out, tmp_path, request):
    run, name = request.getfixturevalue(run), f"{variant}-seed{seed}"
    table = prediction.predict(run / "models" / name, held_out, tmp_path / "out.csv")
    assert_as_in_sweep(table, run, name)
    if variant != "baseline":
        with pytest.raises(AssertionError):
            assert_as_in_sweep(table, run, f"baseline-seed{seed}")


def test_a_bundle_keeps_each_targets_share_and_limit(
    run_sweep, pooled_settings, held_out, tmp_path, monkeypatch
):
    chosen = iter([(0.9, 0.01), (0.0, 0.5), (0.3, 0.5)])
    monkeypatch.setattr("evenvoice.emotion.calibration.choose_removal", lambda *_: next(chosen))
    run = run_sweep(tmp_path, *pooled_settings, "codes=none", "emotion.fixed_share=none")
    table, plain = (
        prediction.predict(run / f"models/{name}-seed0", held_out) for name in ("calibrated", "baseline")
    )
    assert_as_in_sweep(table, run, "calibrated-seed0")
    removed = (plain[PREDICTED] - table[PREDICTED]).abs().max().tolist()
    assert 0 < removed[0] <= 3 * 0.01 and removed[1] == 0 and removed[2] > 0


def test_an_audit_of_the_table_gives_the_sweeps_figures(pooled_run, held_out, tmp_path):
    table = prediction.predict(pooled_run / "models" / "calibrated-seed0", held_out, tmp_path / "out.csv")
    assert np.allclose(table["arousal"], 4 + 3 * pd.read_csv(held_out)["arousal"])
    assert set(table["rating_scale"]) == {"1 to 7"}
    trial = pd.read_csv(pooled_run / "trials.csv").query("selected and variant == 'calibrated'").iloc[0]
    found = audit(tmp_path / "out.csv", min_clips=4)
    assert found.ccc["mean"].value == pytest.approx(trial["test/ccc"], abs=1e-4)
    for group in "speaker", "cluster", "gender":
        expected = trial[f"test/discrimination_{group}"]
        assert found.discrimination[group].predictions["mean"].value == pytest.approx(expected, abs=1e-4)


def test_each_split_of_a_manifest_is_calibrated_apart(pooled_run, rated, tmp_path):
    table = prediction.predict(
        pooled_run / "models/baseline-seed0", rated, tmp_path / "o.csv", calibrate="clusters"
    )
    assert_as_in_sweep(table, pooled_run, "calibrated-seed0")


def test_calibration_can_be_turned_off_or_go_by_speakers(pooled_run, held_out, tmp_path):
    def predict(way):
        return prediction.predict(
            pooled_run / "models/calibrated-seed0", held_out, tmp_path / "o.csv", calibrate=way
        )

    plain = predict("none")
    assert_as_in_sweep(plain, pooled_run, "baseline-seed0")
    reference = 4 + 3 * np.array(
        read_description(pooled_run / "models/calibrated-seed0").calibration.reference
    )
    others = plain["speaker"].nunique() - 1
    centre = (others * plain[PREDICTED].mean() + 2 * reference) / (others + 2)
    offsets = plain.groupby("speaker")[PREDICTED].transform("mean") - centre
    # A share of 0.1, of which a speaker of 8 clips is trusted with 7 / (7 + 16).
    expected = (plain[PREDICTED] - 0.1 * 7 / 23 * offsets).clip(1, 7)
    assert np.allclose(predict("speakers")[PREDICTED], expected, atol=1e-5)


def test_a_sweep_on_given_embeddings_calibrates_with_them(run_sweep, small_sweep, rated, held_out, tmp_path):
    encoder, voices = small_sweep[3], f"data.speaker_embeddings={tmp_path / 'voices.npz'}"
    prediction.embed(rated, tmp_path / "voices.npz", [encoder])
    run = run_sweep(
        tmp_path / "run", voices, "codes=none", "emotion.head=pooled", "clustering.min_cluster_size=3"
    )
    model, out = run / "models" / "calibrated-seed0", tmp_path / "out.csv"
    assert_as_in_sweep(prediction.predict(run, held_out, out, [voices]), run, "calibrated-seed0")
    with pytest.raises(UserError, match=r"data\.speaker_embeddings=FILE or encoder\.speaker"):
        prediction.predict(model, held_out, out)
    assert "cluster" in prediction.predict(model, held_out, out, [encoder])
    with pytest.raises(UserError, match="embeddings lack 1 of the clips"):
        prediction.predict(model, pd.read_csv(held_out)["path"][0], None, [voices])


def test_a_silent_clip_has_no_cluster_and_changes_no_other(pooled_run, held_out, tmp_path):
    soundfile.write(silent := tmp_path / "zero.wav", np.zeros(16_000), 16_000)
    for name, audio in ("plain", held_out), ("mixed", [silent, held_out]):
        table = prediction.predict(pooled_run, audio, tmp_path / f"{name}.csv", calibrate="clusters")
    assert table["id"][table["cluster"].isna()].tolist() == [str(silent)]
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / f"{name}.csv") for name in ("plain", "mixed")))


def test_a_job_in_many_parts_gives_the_same_and_keeps_one_part(paper_run, held_out, tmp_path, monkeypatch):
    from evenvoice.bundles.network import Network

    held, rate = [], Network.__call__

    def recording(self, clips):
        held.append(sum(path.stat().st_size for path in (tmp_path / "store").rglob("*.arrow")))
        return rate(self, clips)

    monkeypatch.setattr(Network, "__call__", recording)
    monkeypatch.setattr("evenvoice.bundles.features.PART_BYTES", 60_000)
    model, store = paper_run / "models" / "calibrated-seed0", f"store.path={tmp_path / 'store'}"
    assert_as_in_sweep(
        prediction.predict(model, held_out, tmp_path / "o.csv", [store]), paper_run, model.name
    )
    assert len(held) > 3 and 0 < max(held) < 70_000
    assert not any((tmp_path / "store").iterdir())


def test_code_bundles_give_the_sweeps_accuracy_on_embedded_clips(pooled_run, small_sweep, rated, tmp_path):
    embeddings = prediction.embed(rated, tmp_path / "voices.npz", [small_sweep[3], "encoder.precision=fp32"])
    sets = retrieval_sets(embeddings)
    queries = sets.test.queries + sets.mean
    test = embeddings.take(embeddings.splits == "test")
    units = test.vectors / np.linalg.norm(test.vectors, axis=1, keepdims=True)
    enrolled = test.take(np.abs(units[:, None] - queries).max(axis=2).min(axis=1) > 1e-6)
    trials = pd.read_csv(pooled_run / "trials.csv").query("selected and kind == 'codes' and method != 'itq'")
    assert len(trials) == 10
    for _, trial in trials.iterrows():
        model = prediction.load_code(
            pooled_run / "models" / f"{trial['method']}-{trial['bits']:.0f}bits-seed0"
        )
        codes = model.encode(enrolled.vectors, enrolled.speakers)
        assert codes[0].nbytes == trial["stored_bytes"]
        credit = top_k_credit(model.scores(queries, codes), sets.test.targets, (1, 3)).mean(axis=0)
        assert credit == pytest.approx([trial["test/top1"], trial["test/top3"]]), trial["method"]
    with pytest.raises(UserError, match="3 dimensions"):
        model.encode(np.ones((1, 3)))


@pytest.mark.slow
@pytest.mark.parametrize("run", ["pooled_run", "paper_run"])
def test_ray_gives_the_sweeps_predictions(run, held_out, tmp_path, request):
    run, out, store = request.getfixturevalue(run), tmp_path / "out.csv", tmp_path / "store"
    (tmp_path / "empty.wav").touch()
    arguments = [
        held_out,
        tmp_path / "empty.wav",
        "--out",
        out,
        "ray.cpus=1",
        "ray.gpus=0",
        f"store.path={store}",
    ]
    said = evenvoice("predict", run / "models" / "calibrated-seed0", *arguments)
    assert "Extracting clips" in said and "the file is empty" in said
    assert_as_in_sweep(pd.read_csv(out), run, "calibrated-seed0")
    assert not [path for path in store.rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.mark.slow
def test_a_submitted_job_predicts_on_the_cluster(shared, pooled_run, held_out, tmp_path):
    out, settings = tmp_path / "out.csv", ["ray.address=auto", f"store.path={tmp_path / 'store'}"]
    with ray_cluster(shared) as cluster:
        job = cluster.submit(
            "jobs/predict.py", pooled_run / "models/shrunk-seed0", held_out, "--out", out, *settings
        )
    assert job.returncode == 0 and "Extracting clips" in job.stdout, job.stdout
    assert_as_in_sweep(pd.read_csv(out), pooled_run, "shrunk-seed0")
