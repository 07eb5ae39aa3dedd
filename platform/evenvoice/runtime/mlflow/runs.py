"""One sweep's runs in MLflow. They are found by their tags, so that no call ever doubles one."""

import math
import time
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from evenvoice.bundles.mlmodel import ALL_FILES
from evenvoice.runtime.mlflow.experiments import EXPERIMENT_PREFIX, ExperimentChoice, open_experiments
from evenvoice.store.digests import digest, file_digest

SWEEP_TAG, TRIAL_TAG, KIND_TAG, BUNDLE_TAG = "evenvoice.sweep", "trial", "kind", "evenvoice.bundle"
_RUNS_A_PAGE = 200


def bundle_digest(bundle: Path) -> str:
    """The value of BUNDLE_TAG, by which a run or a model's version shows that it has these files."""
    return digest([file_digest(bundle / name) for name in ALL_FILES])


@dataclass
class Run:
    """What is kept of a run. Its metrics are not, which keeps a large sweep's memory flat."""

    id: str
    kind: str
    started: int
    status: str
    artifact_uri: str
    has_params: bool
    tags: dict[str, str]


class Runs(dict[str, Run]):
    """A sweep's runs, each under its trial's key or, for a parent, under its name."""

    def __init__(
        self, uri: str, sweep_id: str, kinds: Container[str], artifacts: Path | None, choice: ExperimentChoice
    ) -> None:
        # MLflow takes seconds to import, which here overlap with Ray's start.
        from mlflow import MlflowClient

        self.client, self._sweep_id = MlflowClient(uri), sweep_id
        self._experiments = open_experiments(self.client, choice, kinds, artifacts)
        self._experiment_name = cache(lambda id_: self.client.get_experiment(id_).name)
        self.refresh()

    def refresh(self) -> None:
        """A request that timed out and was sent again may have made two runs. The fuller one stays."""
        found = [_slim(run, run.data.tags.get(KIND_TAG) or self._kind_of(run)) for run in self._search()]
        known = {run.id for run in self.values()}
        self.clear()
        for run in sorted(found, key=lambda run: (run.id not in known, not run.has_params, run.started)):
            if self.setdefault(run.tags.get(TRIAL_TAG, run.id), run) is not run:
                self.client.delete_run(run.id)

    def ensure(self, kind: str, key: str, name: str, tags: Mapping[str, str]) -> Run:
        if key not in self:
            all_tags = {**tags, SWEEP_TAG: self._sweep_id, TRIAL_TAG: key, KIND_TAG: kind}
            self[key] = _slim(self.client.create_run(self._experiments[kind], None, all_tags, name), kind)
        return self[key]

    def log(
        self,
        run: Run,
        tags: Mapping[str, str],
        params: Mapping[str, object] = {},
        metrics: Mapping[str, float] = {},
        curves: Mapping[str, list[float]] = {},
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        # With its first timestamp, a trial's point that is logged again is the same point.
        at = run.started if params else round(time.time() * 1000)
        points = [Metric(name, value, at, 0) for name, value in metrics.items() if not math.isinf(value)]
        # MLflow shows a key's last step, so the curves have keys apart from the chosen epoch's figures.
        for name, curve in curves.items():
            points += [Metric(f"epoch/{name}", value, at, epoch) for epoch, value in enumerate(curve, 1)]
        # A parameter can never change, and a model's folder may have moved since a failed try.
        new_params = [] if run.has_params else [Param(name, str(value)) for name, value in params.items()]
        new_tags = [RunTag(name, value) for name, value in tags.items() if run.tags.get(name) != value]
        if points or new_params or new_tags:
            self.client.log_batch(run.id, points, new_params, new_tags)
        run.tags |= tags
        run.has_params |= bool(params)

    def set_status(self, run: Run, status: str) -> None:
        if status != run.status:
            (self.client.update_run if status == "RUNNING" else self.client.set_terminated)(run.id, status)
            run.status = status

    def _kind_of(self, untagged: Any) -> str:
        """Version 0.1.0 logged no kind, but had an experiment for each."""
        return self._experiment_name(untagged.info.experiment_id).removeprefix(EXPERIMENT_PREFIX)

    def _search(self) -> Iterator[Any]:
        experiments, query = list({*self._experiments.values()}), f"tags.`{SWEEP_TAG}` = '{self._sweep_id}'"
        token = None
        while experiments:
            page = self.client.search_runs(experiments, query, max_results=_RUNS_A_PAGE, page_token=token)
            yield from page
            if not (token := page.token):
                return


def _slim(run: Any, kind: str) -> Run:
    info, data = run.info, run.data
    return Run(
        info.run_id, kind, info.start_time, info.status, info.artifact_uri, bool(data.params), data.tags
    )
