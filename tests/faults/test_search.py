"""A search on a private Ray. test_nodes.py submits one to a cluster."""

import json
import os
import signal
import subprocess
import sys

import pytest

from processes import assert_mlflow_mirrors

pytestmark = pytest.mark.slow

SEARCH = ["emotion.variants=fair_speaker", "codes=none", "ray.cpus=1"]
SEARCH += ["emotion.learning_rate={loguniform: [1e-5, 1e-1]}", "search.samples=12", "search.scheduler=asha"]


def test_a_killed_search_and_a_killed_worker_end_as_an_unbroken_search(new_job, faults, tmp_path):
    unbroken = new_job(tmp_path / "unbroken")
    unbroken.start(*SEARCH).finish()
    assert set(unbroken.trials()["status"]) == {"finished", "stopped"}

    job = new_job(tmp_path / "broken").with_features_of(unbroken)
    faults.set(hold_epoch=5)
    (held,) = (command := job.start(*SEARCH)).wait_until_held()
    os.kill(held["pid"], signal.SIGKILL)
    command.wait_until(lambda: {event["pid"] for event in faults.held()} - {held["pid"]})
    command.stop(lambda pid: os.kill(pid, signal.SIGKILL))

    faults.reset()
    job.start(*SEARCH).finish()
    assert faults.events("epoch")[0]["epoch"] == 5
    job.assert_same_as(unbroken)
    assert_mlflow_mirrors(job.out)


FROM_PYTHON = """
import json, pathlib, sys
from ray import tune
from ray.tune.search.optuna import OptunaSearch
from evenvoice import pipeline
from evenvoice.config.reading import keys_and_values

class Noting(tune.Callback):
    def on_trial_result(self, iteration, trials, trial, result, **info):
        seen.setdefault(trial.config["learning_rate"], set()).add(result["epoch"])

seen, pausing = {}, tune.schedulers.HyperBandScheduler(max_t=8, reduction_factor=2)
own = {"search.algorithm": OptunaSearch(seed=0), "search.scheduler": pausing, "search.callbacks": [Noting()]}
trials = pipeline.run(sys.argv[1], sys.argv[3], dict(keys_and_values(sys.argv[4:])) | own)
assert all(seen[rate] == set(range(1, 9)) for rate in trials.query("status == 'finished'")["learning_rate"])
(experiment,) = pathlib.Path(sys.argv[3]).glob("search/*/*/")
table = tune.ExperimentAnalysis(experiment).dataframe()
print(json.dumps([sorted(table["config/learning_rate"]), sorted(seen)]))
"""


def test_tunes_own_searcher_pausing_scheduler_callback_and_analysis_work_on_a_search(job):
    command = [sys.executable, "-c", FROM_PYTHON, *job.arguments(*SEARCH, "search.samples=4", "ray.cpus=2")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    analysed, seen = json.loads(done.stdout.splitlines()[-1])
    assert analysed == seen == sorted(set(job.trials()["learning_rate"]))
    assert len(seen) == 4
