"""A model of audio with categories beside a default rating, on the paper's head and after folds."""

from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from evenvoice import prediction
from evenvoice.audit import audit
from evenvoice.cli import app


def test_audio_gets_classes_from_a_final_model(run_sweep, rated, tmp_path):
    clips = pd.read_csv(rated)
    clips["mood"] = np.where(clips["arousal"] > 0, "lively", "calm")
    clips.to_csv(manifest := tmp_path / "moods.csv", index=False)
    settings = [f"data.manifest={manifest}", "data.targets=[valence, mood]", "data.folds=2", "codes=none"]
    run = run_sweep(tmp_path / "run", *settings, "emotion.variants=baseline", "emotion.epochs=1")

    for _ in range(2):  # The second time replaces the first's file.
        table = prediction.predict(run, clips.head(16), tmp_path / "p.csv")
    assert table[["rating_scale", "scale_of_mood"]].iloc[0].tolist() == ["1 to 7", "categories"]
    assert table["valence"].tolist() == pytest.approx((4 + 3 * clips["valence"][:16]).tolist())
    assert ((table["mood_prob_calm"] > 0.5) == (table["mood_pred"] == "calm")).all()
    assert audit(tmp_path / "p.csv").targets == ["valence", "mood"]
    printed = CliRunner().invoke(
        app, ["predict", str(run), str(manifest), "--out", str(tmp_path / "all.csv")]
    )
    assert printed.output.endswith("holds 96 predictions, on a scale of 1 to 7.\n")

    silent = prediction.load_model(run).predict([clips["path"][0], np.zeros(16_000)], 16_000).iloc[1]
    assert silent[["valence_pred", "mood_pred", "mood_prob_calm"]].isna().all()
    served = mlflow.pyfunc.load_model(run / "models/baseline-seed0")
    answer = served.predict(pd.DataFrame({"audio": [Path(table["path"][0]).read_bytes()]})).iloc[0]
    assert answer["mood_pred"] == table["mood_pred"][0]
    assert answer["mood_prob_calm"] == pytest.approx(table["mood_prob_calm"][0], abs=1e-3)
