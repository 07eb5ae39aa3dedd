"""The examples' head, loss, penalty and metric, from a search space to a served model."""

import shutil
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from evenvoice import pipeline, prediction
from evenvoice.errors import UserError
from evenvoice.plugins import load_plugins
from evenvoice.runtime.mlflow.database import database_uri
from processes import evenvoice

EXAMPLES = Path(__file__).parents[2] / "examples"
RATINGS = ["valence_pred", "arousal_pred", "dominance_pred"]
SETTINGS = [
    "codes=none",
    "emotion.head=attentive",
    "emotion.head_options={hidden: [8, 12], dropout: [0, 0.2]}",
    "emotion.variants=[baseline, worst_speaker, shrunk]",
    "emotion.loss=huber",
    "emotion.metrics=worst_bias",
    "emotion.epochs=2",
    "emotion.length_penalty=1",
]


def copied(folder):
    files = [shutil.copy(EXAMPLES / name, folder) for name in ("attentive.py", "worst_speaker.py")]
    return [*SETTINGS, f"plugins=[{', '.join(files)}]"]


@pytest.fixture(scope="module")
def finished(small_sweep, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    return folder / "run", pipeline.run("demo", folder / "run", [*small_sweep, *copied(folder), "ray=none"])


def test_they_reach_the_tables_mlflow_and_a_report_that_needs_no_plugin(finished):
    folder, trials = finished
    own = trials[trials["variant"] == "worst_speaker"]
    assert len(own) == 8 and own["selected"].sum() == 1
    assert set(own["head_options.dropout"]) == {0, 0.2}
    assert (trials["test/worst_bias/valence"] > 0).all()
    client = mlflow.MlflowClient(database_uri(folder / "mlflow.db"))
    experiment = client.get_experiment_by_name("evenvoice-emotion").experiment_id
    (run,) = client.search_runs([experiment], f"tags.trial = '{own['trial'].iloc[0]}'")
    assert run.data.params["head_options.hidden"] == "8" and "test/worst_bias" in run.data.metrics
    load_plugins([])
    page = pipeline.report(folder).read_text()
    assert "worst_speaker" in page and "worst_bias" in page
    assert f"{own.query('selected')['test/worst_bias/valence'].mean():.3f}" in page
    assert "worst_speaker" in set(pd.read_csv(folder / "table2.csv")["variant"])


def test_the_model_rates_as_in_its_sweep_and_only_with_its_plugin(finished, clips, tmp_path, monkeypatch):
    folder, _ = finished
    bundle, test = folder / "models/worst_speaker-seed0", clips[clips["split"] == "test"]
    with pytest.raises(UserError, match=r"head 'attentive'.*plugins=FILE"):
        prediction.load_model(bundle)
    assert "plugins=" in (bundle / "README.md").read_text()
    expected = pd.read_csv(folder / "predictions/worst_speaker-seed0.csv")[RATINGS]
    model = prediction.load_model(bundle, {"plugins": EXAMPLES / "attentive.py"})
    load_plugins([])
    np.testing.assert_allclose(model.predict(list(test["path"]), window=0)[RATINGS], expected, atol=0.02)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the bundle's code to it.
    served = mlflow.pyfunc.load_model(str(bundle), model_config={"plugins": str(EXAMPLES / "attentive.py")})
    answer = served.predict(pd.DataFrame({"audio": [path.read_bytes() for path in test["path"]]}))
    np.testing.assert_allclose(answer[RATINGS], expected, atol=0.02)

    changed = tmp_path / "attentive.py"
    for edit in (
        ("nn.GELU()", "nn.Tanh()"),
        ("~mask", "(mask & ~mask)"),
        ("(frames)", "(frames.clamp(-1, 1))"),
    ):
        changed.write_text((EXAMPLES / "attentive.py").read_text().replace(*edit))
        with pytest.raises(UserError, match="no longer computes"):
            prediction.predict(bundle, test["path"].iloc[0], plugins=changed)
    changed.write_text((EXAMPLES / "attentive.py").read_text() + "# A comment.\n")
    said = evenvoice(
        "predict", bundle, test["path"].iloc[0], f"plugins={changed},{EXAMPLES}/worst_speaker.py"
    )
    assert "has changed since" in said and "valence" in said


def test_an_edit_changes_the_keys_of_the_trials_that_use_it_and_no_others(small_sweep, tmp_path):
    settings = [*small_sweep, *copied(tmp_path), "ray=none", "emotion.head=pooled", "emotion.head_options={}"]
    settings += ["emotion.loss=ccc", "emotion.metrics=none"]
    before = pipeline.run("demo", tmp_path / "run", settings)
    with (tmp_path / "worst_speaker.py").open("a") as file:
        file.write("EDITED = True\n")
    after = pipeline.run("demo", tmp_path / "run", settings)
    assert ((before["trial"] != after["trial"]) == (after["variant"] == "worst_speaker")).all()


@pytest.mark.slow
def test_rays_workers_give_the_same_results_and_the_users_failing_line(finished, small_sweep, tmp_path):
    settings = [*small_sweep, *copied(tmp_path), "ray.cpus=1"]
    with (tmp_path / "worst_speaker.py").open("a") as file:
        file.write("@register.penalty('broken')\ndef broken(predictions, *_):\n    return predictions[999]\n")
    settings.append("emotion.variants=[baseline, worst_speaker, shrunk, broken]")
    said = evenvoice("run", "demo", "--out", tmp_path / "run", *settings, exits=1)
    assert "worst_speaker.py, line" in said and "return predictions[999]" in said
    on_ray = pd.read_csv(tmp_path / "run/trials.csv").query("variant != 'broken'")
    np.testing.assert_allclose(on_ray["test/ccc"], finished[1]["test/ccc"], atol=1e-6)
