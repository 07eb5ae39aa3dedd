"""A DataFrame gives what its file gives, wherever the Python API takes a table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evenvoice import pipeline, prediction, speaker_index
from evenvoice.audit import audit
from evenvoice.corpora.tables import read_table
from evenvoice.errors import UserError
from evenvoice.importing import import_corpus
from evenvoice.locations import located


@pytest.fixture
def predictions():
    random = np.random.default_rng(0)
    labels = random.uniform(-1, 1, 400)
    columns = {"Speaker ID": np.arange(400) % 10, "valence": labels}
    return pd.DataFrame(columns | {"valence_pred": labels / 2 + random.normal(0, 0.1, 400)}).rename_axis("id")


def test_cells_of_any_type_read_as_a_file_would_have_them():
    frame = pd.DataFrame(
        {
            "File": [Path("a.wav"), None],
            "Speaker": [7.0, np.nan],
            "Count": pd.array([None, 3], "Int64"),
            "Band": pd.cut([25, 35], [20, 30, 40]),
            "Class": pd.Categorical([None, "sad"]),
            "Start": pd.to_timedelta([1.5, None], unit="s"),
            "Rating": np.array([0.1, 1e-7], np.float32),
            "Mixed": ["007", 7],
            3: [True, False],
        },
        index=pd.Index(["x", "y"], name="id"),
    )
    before = frame.copy()
    assert read_table(located(frame)).fillna("").to_dict("list") == {
        "id": ["x", "y"], "file": ["a.wav", ""], "speaker": ["7", ""], "count": ["", "3"],
        "band": ["(20, 30]", "(30, 40]"], "class": ["", "sad"], "start": ["1.5", ""],
        "rating": ["0.1", "1e-7"], "mixed": ["007", "7"], "3": ["true", "false"],
    }  # fmt: skip
    pd.testing.assert_frame_equal(frame, before)


def test_an_audit_takes_frames_for_seeds_and_baselines(predictions, tmp_path):
    predictions.to_csv(file := tmp_path / "p.csv")
    assert audit(predictions).to_json() == audit(file).to_json()
    shuffled = predictions.sample(frac=1, random_state=0)
    assert audit([predictions, file], shuffled).to_json() == audit([file, file], file).to_json()
    with pytest.raises(UserError, match="DataFrame 2, row 1: valence_pred 'high'"):
        audit([predictions, predictions.assign(valence_pred="high")])
    with pytest.raises(UserError, match=r"0\.5 is no path"):
        audit(pd.Series([0.5]))


def test_an_import_takes_a_frame_whose_paths_start_from_the_current_folder(
    small_corpus, tmp_path, monkeypatch
):
    from_file = import_corpus("table", small_corpus, tmp_path / "m.csv")
    monkeypatch.chdir(small_corpus.parent)
    from_frame = import_corpus("table", pd.read_csv(small_corpus), tmp_path / "m.csv")
    pd.testing.assert_frame_equal(from_frame.manifest, from_file.manifest)
    with pytest.raises(UserError, match="DataFrame is not a folder"):
        import_corpus("folder", from_file.manifest, tmp_path / "other.csv")


def test_features_come_as_opensmile_returns_them(clips, tmp_path, work):
    index = pd.MultiIndex.from_product([clips["id"] + ".wav", [pd.Timedelta(0)]], names=["file", "start"])
    features = pd.DataFrame({"loudness": clips["arousal"].array, "pitch": clips["valence"].array}, index)
    settings = {"data.manifest": clips.drop(columns="path"), "data.features": features, "codes": None}
    settings |= {"store.path": tmp_path / "store", "emotion.variants": "baseline", "emotion.epochs": 2}
    pipeline.run("default", tmp_path / "run", settings | {"seeds": 0})
    rated = prediction.predict(tmp_path / "run", clips[["id"]].head(3), None, {"data.features": features})
    assert rated["valence_pred"].count() == 3


def test_a_frame_is_trained_on_rated_and_enrolled(clips, small_sweep, small_corpus, tmp_path, work):
    settings = dict(one.split("=") for one in small_sweep if "[" not in one)
    settings |= {"codes": None, "emotion.variants": "baseline", "emotion.head": "pooled"}
    from_file = pipeline.run("demo", tmp_path / "file", settings)
    from_frame = pipeline.run("demo", run := tmp_path / "frame", settings | {"data.manifest": clips})
    assert from_frame["test/ccc"].tolist() == from_file["test/ccc"].tolist()
    tested = {"data.manifest": clips.query("split != 'test'")}
    tested["data.test_manifest"] = [part for _, part in clips.query("split == 'test'").groupby("gender")]
    assert pipeline.dry_run("demo", settings | tested).clips == len(clips)

    store, some = {"store.path": tmp_path / "store"}, clips.iloc[[40, 3, 17]]
    table = prediction.predict(run, some, tmp_path / "out.csv", store).set_index("id").loc[some["id"]]
    assert table["valence"].tolist() == pytest.approx(some["valence"].tolist())
    by_path = (
        prediction.predict(run, some["path"], None, store).set_index("id").loc[some["path"].astype("str")]
    )
    assert by_path["valence_pred"].tolist() == pytest.approx(table["valence_pred"].tolist(), abs=1e-4)

    model = prediction.load_model(run, store)
    rated = some.assign(rating=model.predict(some["path"], speakers=some["speaker"])["valence_pred"])
    assert rated["rating"].tolist() == pytest.approx(table["valence_pred"].tolist(), abs=1e-4)
    assert len(model.predict(some["path"].to_numpy())) == 3
    assert len(model.predict(pd.Series(np.random.default_rng(0).normal(0, 0.1, 16_000)), 16_000)) == 1
    for wrong, message in (some, "column of paths"), (some["path"].shift(), "Clip 0 is empty"):
        with pytest.raises(UserError, match=message):
            model.predict(wrong)

    speaker_index.build(tmp_path / "index", clips.head(32), bits=16, encoder=settings["encoder.speaker"])
    assert speaker_index.search(tmp_path / "index", some["path"], k=1)["query"].nunique() == 3
