"""Whole searches, with Tune's own searchers and schedulers, but a loop in this process for its one worker.

tests/faults/test_search.py runs them on Ray.
"""

import re
import shutil
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch

from evenvoice import hardware, pipeline
from evenvoice.bundles.writing import write_bundles
from evenvoice.emotion import training
from evenvoice.errors import TrialsFailed, UserError
from evenvoice.plugins import load_plugins
from evenvoice.report.page import write_report
from evenvoice.report.terminal import summary
from evenvoice.results.folder import RunFolder, Trial
from evenvoice.runtime import local
from evenvoice.runtime.ray import trainable, tune
from evenvoice.runtime.ray.placement import Workers
from evenvoice.runtime.ray.search import Search
from evenvoice.runtime.ray.searchers import BuiltInAsha
from evenvoice.runtime.settings import RaySettings
from evenvoice.sweep.settings import SearchSettings
from evenvoice.sweep.study import Draw, Study

pytestmark = pytest.mark.slow

SEARCH = {
    "emotion.head": "pooled",
    "emotion.variants": ["baseline", "fair_speaker"],
    "emotion.epochs": 4,
    "emotion.lambdas": {"loguniform": [0.1, 4]},
    "emotion.learning_rate": {"loguniform": [1e-5, 1e-1]},
    "emotion.dropout": {"uniform": [0, 0.5]},
    "codes": None,
    "search": {"samples": 6, "scheduler": "asha", "lambdas_per_pack": 3},
}
MSE = """
from evenvoice import register

@register.loss("searched_mse")
def mse(predictions, labels):
    return (predictions - labels).square().mean()
"""


class OneWorker:
    """Stands in for `tune.Tuner`."""

    def __init__(self, function, tune_config, run_config):
        self._function, self._callbacks = function, run_config.callbacks
        self._source, self._scheduler = tune_config.search_alg, tune_config.scheduler

    def fit(self):
        while (config := self._source.suggest(name := str(len(self.configs)))) != Searcher.FINISHED:
            self.configs.append(config)
            self._trial = SimpleNamespace(trial_id=name, config=config)
            self._tell("on_trial_start")
            if self._scheduler:
                self._scheduler.on_trial_add(None, self._trial)
            with pytest.MonkeyPatch.context() as patch, suppress(SystemExit, ZeroDivisionError):
                patch.setattr(trainable.tune, "report", self._report)
                self._function(config)
            self._tell("on_trial_complete")
            self._tell("on_step_end")

    def _report(self, report):
        self.reports.append(report := report | {"training_iteration": report["epoch"]})
        if len(self.reports) == self.interrupt_at:
            raise KeyboardInterrupt
        verdict = self._scheduler and self._scheduler.on_trial_result(None, self._trial, report)
        self._tell("on_trial_result", result=report)
        if report.get("done") or verdict == TrialScheduler.STOP:
            raise SystemExit

    def _tell(self, event, **more):
        for callback in self._callbacks:
            getattr(callback, event)(iteration=0, trials=[], trial=self._trial, **more)


@pytest.fixture
def tuner(work, monkeypatch):
    def search(self, study, plan, folder, commit, listener):
        job = tune.Job(plan, folder, commit, RaySettings(checkpoint_seconds=0), Workers(1, 0), listener)
        return tune.run_search(job, Search(study, plan, folder))

    tuner = type("Tuner", (OneWorker,), {"configs": [], "reports": [], "interrupt_at": None})
    monkeypatch.setattr(local.LocalBackend, "search", search, raising=False)
    monkeypatch.setattr(hardware, "worker_device", lambda share: torch.device("cpu"))
    monkeypatch.setattr(tune, "lost_nodes", set)
    monkeypatch.setattr(tune.tune, "Tuner", tuner)
    monkeypatch.setattr(tune.tune, "with_resources", lambda function, _: function)
    monkeypatch.setattr(tune.tune, "with_parameters", lambda own, work: lambda config: own(config, work))
    return tuner


@pytest.fixture
def run(tuner, small_sweep, tmp_path, monkeypatch):
    base = dict(setting.split("=", 1) for setting in small_sweep if "=[" not in setting)

    def start(name="out", **changes):
        dotted = {key.replace("__", "."): value for key, value in changes.items()}
        return pipeline.run("demo", tmp_path / name, base | SEARCH | dotted)

    monkeypatch.setattr(pipeline, "write_bundles", lambda *_: None)
    yield start
    load_plugins([])


def test_a_search_stops_poor_packs_repeats_its_winners_and_names_them(run, tuner, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "write_bundles", write_bundles)
    trials = run(seeds=[0, 1], search__samples=9, emotion__variants=["baseline", "fair_speaker", "shrunk"])
    drawn = trials.query("seed == 0 and variant != 'shrunk'")
    assert drawn.groupby("variant").size().to_dict() == {"baseline": 9, "fair_speaker": 27}
    assert drawn["learning_rate"].between(1e-5, 1e-1).all()
    assert drawn.query("variant == 'fair_speaker'")["lambda"].between(0.1, 4).all()

    stopped = trials.query("status == 'stopped'")
    assert set(trials["status"]) == {"finished", "stopped"} and not stopped["selected"].any()
    assert stopped["stopped_epoch"].lt(4).all() and stopped["valid/ccc"].notna().all()
    assert stopped["test/ccc"].isna().all()
    chosen = trials.query("selected and variant != 'shrunk'")
    assert chosen.groupby("variant")["seed"].agg(list).tolist() == [[0, 1]] * 2
    assert chosen.groupby("variant")["learning_rate"].nunique().eq(1).all()
    assert (
        chosen.iloc[0]["valid/ccc"]
        == drawn.query("variant == 'baseline'").dropna(subset="test/ccc")["valid/ccc"].max()
    )

    assert {config["learning_rate"] for config in tuner.configs} == set(drawn["learning_rate"])
    assert len(tuner.configs[-1]["lambda"]) == 3
    assert "test/" not in repr(tuner.reports) and all("valid/ccc" in report for report in tuner.reports)

    folder = RunFolder(tmp_path / "out")
    page = write_report(folder).read_text()
    assert "against residual D" in page and "The importance of each setting" in page
    for variant, rate in chosen.set_index("variant")["learning_rate"].items():
        card = (folder.path / "models" / f"{variant}-seed1" / "README.md").read_text()
        assert all(f"learning_rate={rate}" in text for text in (summary(folder), page, card))


def test_an_interrupted_search_and_a_larger_budget_end_as_one_unbroken_search(run, tuner, tmp_path):
    # Optuna learns from the eleventh draw on.
    alone = {"emotion__variants": ["fair_speaker"], "search__samples": 13}
    unbroken = run("unbroken", **alone)
    reports = len(tuner.reports)

    run(**alone | {"search__samples": 11})
    tuner.interrupt_at = 2 * reports - 1
    with pytest.raises(KeyboardInterrupt):
        run(**alone)
    pd.testing.assert_frame_equal(run(**alone), unbroken, check_exact=True)
    assert len(tuner.configs) <= 2 * 13 + 1

    tuner.configs.clear()
    pd.testing.assert_frame_equal(run(**alone), unbroken, check_exact=True)
    assert len(run(**alone | {"search__samples": 2})) == 6
    assert not tuner.configs

    shutil.rmtree(tmp_path / "out" / "trials" / unbroken.query("selected")["trial"].item())
    pd.testing.assert_frame_equal(run(**alone), unbroken, atol=1e-5)
    assert not set(run(**alone | {"search__samples": 2}, search__seed=1)["trial"]) & set(unbroken["trial"])


def test_lists_stay_grids_beside_distributions_and_few_values_end_a_search_early(run):
    trials = run(
        search={"algorithm": "random", "samples": 50},
        encoder__layers={"choice": [1, [1, 2]]},
        emotion__optimiser={"choice": ["adam", "adamw"]},
        emotion__learning_rate=[0.001, 0.01],
        emotion__dropout=0.3,
        emotion__lambdas=[0.5, 1],
        emotion__epochs=1,
    )
    assert trials.groupby(["layers", "optimiser", "learning_rate"]).size().tolist() == [1 + 2] * 8


def test_a_grid_takes_a_scheduler_and_minutes_end_a_search(run):
    grid = {"emotion__learning_rate": [0.03, 1e-7, 1e-8], "emotion__dropout": 0, "emotion__lambdas": 1}
    trials = run(search={"scheduler": "asha"}, emotion__variants=["baseline"], emotion__epochs=9, **grid)
    assert trials["learning_rate"].tolist() == [0.03, 1e-7, 1e-8] and "stopped" in set(trials["status"])
    assert run(search={"minutes": 1e-9}).groupby("variant")["learning_rate"].nunique().tolist() == [1, 1]


def test_obae_is_searched_on_its_validation_epochs_while_other_codes_stay_a_grid(run, tuner):
    drawn = {"temperature": {"loguniform": [0.05, 1]}, "train_bits": {"randint": [16, 33]}}
    trials = run(emotion=None, codes={"methods": ["lsh", "obae"], "bits": [8, 16], "epochs": 25} | drawn)
    assert trials.groupby("method").size().to_dict() == {"lsh": 2, "obae": 2 * 6}
    assert trials.query("selected").groupby("method").size().tolist() == [2, 2]
    assert [report["epoch"] for report in tuner.reports[:3]] == [10, 20, 25]
    assert tuner.reports[2]["score"] == pytest.approx(
        trials.query("method == 'obae'")["valid/top1"][:2].mean()
    )


def test_an_earlier_draw_is_scored_again_when_the_best_accuracy_rises():
    params = {"variant": "fair_speaker", "groups": "speaker", "ccc_share": 0.9, "epochs": 9}
    pack = {"settings": Trial(key="any", kind="emotion", params=params, data_fingerprint="")}
    study = Study("fair_speaker", SearchSettings(), {}, lambda values: [pack])
    asha = BuiltInAsha(study, draws := {})
    tried = SimpleNamespace(config={"pack": SimpleNamespace(trials=list(pack.values()))})

    def verdict(*point):
        draws["any"] = Draw(number=len(study.draws), suggested={})
        study.draws.append(draws["any"])
        asha.on_trial_add(None, tried)
        return asha.on_trial_result(None, tried, {"epoch": 1, "points": [point]})

    # The first has collapsed, and the last is worse in both ways than the second.
    points = [(0.1, 0.001), (0.72, 0.055), (0.78, 0.09), (0.71, 0.079)]
    assert [verdict(*point) for point in points] == ["CONTINUE", "CONTINUE", "CONTINUE", "STOP"]
    assert study.scores() == pytest.approx([0.099, 0.702 - 0.055, 0.702 - 0.09, 0.702 - 0.079])


def test_given_features_and_folds_are_searched_and_an_idle_value_is_named(run, clips, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "write_bundles", write_bundles)
    features = np.random.default_rng(0).normal(size=(len(clips), 4)) + clips[["valence"]].to_numpy()
    table = pd.DataFrame({"id": clips["id"], "embedding": list(features.astype(np.float32))})
    table.to_parquet(tmp_path / "features.parquet")
    (tmp_path / "mse.py").write_text(MSE)
    run(
        **{"data__features": tmp_path / "features.parquet", "data__folds": 3, "plugins": tmp_path / "mse.py"},
        emotion__loss={"choice": ["ccc", "searched_mse"]},
        emotion__variants=["baseline"],
        emotion__learning_rate=0.01,
        emotion__dropout=0,
    )
    card = (tmp_path / "out" / "models" / "baseline-seed0" / "README.md").read_text()
    assert re.search("Settings that won .*`loss=(ccc|searched_mse)`", card)
    assert len(re.findall("fold .*, baseline: loss=", summary(RunFolder(tmp_path / "out")))) == 3


def test_a_search_that_runs_out_of_settings_does_not_start_again(run, monkeypatch):
    only_lambda = {"emotion__lambdas": {"choice": [0.5, 1, 2]}, "emotion__learning_rate": 0.01}
    settings = only_lambda | {"emotion__dropout": 0, "emotion__variants": ["fair_speaker"]}
    assert len(run(**settings)) == 3
    monkeypatch.setattr(local.LocalBackend, "search", lambda *_: pytest.fail("Ray was started"))
    assert len(run(**settings)) == 3


def test_a_search_whose_draws_all_fail_gives_up(run, tuner, monkeypatch):
    monkeypatch.setattr(training, "score", lambda *_: 1 / 0)  # After the last epoch.
    with pytest.raises(TrialsFailed, match="30 of 30 trials failed"):
        run(emotion__variants=["fair_speaker"], search__samples=1000, search__scheduler=None)


def test_a_plug_ins_options_are_drawn(run, tmp_path):
    head = {"plugins": "examples/attentive.py", "emotion__head": "attentive", "emotion__dropout": 0.3}
    options = {"hidden": {"randint": [4, 20]}}
    trials = run(**head, emotion__head_options=options, emotion__variants=["baseline"], search__samples=3)
    assert trials["head_options.hidden"].between(4, 19).all() and trials["head_options.hidden"].nunique() > 1
    assert "emotion.lambdas is not searched" in summary(RunFolder(tmp_path / "out"))


class Counting(Searcher):
    """It cannot be told of earlier draws."""

    count = 0

    def set_search_properties(self, metric, mode, config):
        self._metric, self._mode = metric, mode

    def suggest(self, trial_id):
        self.count += 1
        return {"emotion.learning_rate": self.count / 1000, "emotion.dropout": 0.1}

    def on_trial_complete(self, trial_id, result=None, error=False):
        assert result["score"] > -1


@pytest.mark.parametrize("searcher", [Counting(), OptunaSearch(seed=0)])
def test_any_searcher_and_scheduler_can_be_passed_in_and_goes_on_from_its_history(run, tuner, searcher):
    for samples in 2, 4:
        trials = run(search={"algorithm": searcher, "scheduler": ASHAScheduler(), "samples": samples})
    assert trials.groupby("variant")["learning_rate"].nunique().tolist() == [4, 4]
    assert len(tuner.configs) == 2 * 4
    with pytest.raises(UserError, match="without a metric"):
        run("other", search__scheduler=ASHAScheduler(metric="test/ccc", mode="max"))


def test_a_dry_run_counts_the_draws(small_sweep):
    base = dict(setting.split("=", 1) for setting in small_sweep if "=[" not in setting)
    assert pipeline.dry_run("demo", base | SEARCH | {"seeds": [0, 1]}).emotion_trials == (6 + 1) * (1 + 3)
