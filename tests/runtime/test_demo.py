"""The README's demo, with its real pretrained encoder, and what a local run does on the network."""

import pandas as pd
import pytest

from loopback import only_loopback_used
from processes import evenvoice

pytestmark = pytest.mark.slow


def test_the_demo_runs_every_trial_and_its_models_learn(tmp_path):
    said = evenvoice("demo", "--out", tmp_path, f"store.path={tmp_path / 'store'}")
    assert "To rate emotion, use" in said and "To search for speakers, use" in said and "synthetic" in said
    trials = pd.read_csv(tmp_path / "trials.csv")
    emotion, obae = trials[trials["kind"] == "emotion"], trials[trials["method"] == "obae"]
    assert (emotion["variant"] != "calibrated").sum() == 31
    assert {"calibrated", "nested"} <= set(trials.query("selected")[["variant", "method"]].stack())
    assert (emotion["head"] == "gru_transformer").all()
    assert emotion["test/ccc"].min() > 0.6
    assert sorted(obae.loc[obae["selected"], "bits"]) == [20, 40, 80, 120, 160, 256]
    assert obae.loc[obae["selected"], "test/top1"].min() > 0.5


def test_a_local_run_uses_loopback_only(small_sweep, tmp_path, require):
    settings = [*small_sweep, f"store.path={tmp_path}/store"]
    with only_loopback_used(tmp_path / "trace", require) as prefix:
        evenvoice("run", "demo", "--out", tmp_path / "out", *settings, prefix=prefix)
