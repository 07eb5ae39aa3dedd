"""One sweep's runs in MLflow. They are found by their tags, so that no call ever doubles one."""

import math
import re
import time
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from evenvoice.bundles.mlmodel import ALL_FILES
from evenvoice.runtime.mlflow.experiments import EXPERIMENT_PREFIX, ExperimentChoice, open_experiments
from evenvoice.store.digests import digest, file_digest

SWEEP_TAG, TRIAL_TAG, KIND_TAG, BUNDLE_TAG = "evenvoice.sweep", "trial", "kind", "evenvoice.bundle"
NAME_TAG, LEVEL_TAG, PARENT_TAG = "sweep", "level", "mlflow.parentRunId"
_RUNS_A_PAGE = 200
_CURVE = "epoch/"
_OF_PARENT = re.compile(r"labels/.+|[^/]+/(valid/.+|test/.+|stored_bytes)")
"""The metrics that evenvoice gives a parent. A user may have added others."""

Points = dict[tuple[str, int], float]
"""Curves' values, each by the curve's name and the epoch."""


def bundle_digest(bundle: Path) -> str:
    """The value of BUNDLE_TAG, by which a run or a model's version shows that it has these files."""
    return digest([file_digest(bundle / name) for name in ALL_FILES])


def as_key(name: str) -> str:
    """A user's column may have characters for which MLflow would refuse the whole request."""
    return re.sub(r"[^/\w.\- ]", "_", name)


def differ(first: float, second: float) -> bool:
    """MLflow keeps no infinity, so only finite values are told apart."""
    return first != second and any(abs(value) < 1e308 for value in (first, second))


@dataclass
class Run:
    """What is kept of a run. A trial's metrics are not, which keeps a large sweep's memory flat."""

    id: str
    experiment: str
    kind: str
    started: int
    status: str
    artifact_uri: str
    has_params: bool
    tags: dict[str, str]
    points: Points | None
    """The curves that MLflow has. None if they have not been read, or are no longer needed."""


class Runs(dict[str, Run]):
    """A sweep's runs, each under its trial's key or, for a parent, under its name."""

    def __init__(
        self, uri: str, sweep_id: str, kinds: Container[str], artifacts: Path | None, choice: ExperimentChoice
    ) -> None:
        # MLflow takes seconds to import, which here overlap with Ray's start.
        from mlflow import MlflowClient

        self.client, self._sweep_id = MlflowClient(uri), sweep_id
        self._open_experiments = partial(open_experiments, self.client, choice, artifacts=artifacts)
        self.experiments = self._open_experiments(kinds)
        self._experiment = cache(self.client.get_experiment)
        self.refresh()

    def refresh(self) -> None:
        """A request that timed out and was sent again may have made two runs. The fuller one stays."""
        found = [_slim(run, run.data.tags.get(KIND_TAG) or self._kind_of(run)) for run in self._search()]
        known = {run.id for run in self.values()}
        self.clear()
        for run in sorted(found, key=lambda run: (run.id not in known, not run.has_params, run.started)):
            if self.setdefault(run.tags.get(TRIAL_TAG, run.id), run) is not run:
                self.client.delete_run(run.id)

    def artifact_places(self) -> list[str]:
        """Where the runs keep their files, and where new ones would."""
        homes = [f"{self._experiment(id_).artifact_location}/" for id_ in self._experiment_ids()]
        return homes + [run.artifact_uri for run in self.values()]

    def has_namesake(self, name: str) -> bool:
        """Whether another sweep goes by this name."""
        quote = '"' if "'" in name else "'"
        query = f"tags.{NAME_TAG} = {quote}{name}{quote} and tags.`{SWEEP_TAG}` != '{self._sweep_id}'"
        # MLflow's filters have no escapes, so an odder name counts as taken.
        if quote in name or "\\" in name:
            return True
        return bool(
            self.experiments and self.client.search_runs(self._experiment_ids(), query, max_results=1)
        )

    def ensure(self, kind: str, key: str, name: str, tags: Mapping[str, str], at: float | None = None) -> Run:
        if key not in self:
            if kind not in self.experiments:
                self.experiments |= self._open_experiments([kind])
            all_tags = {**tags, SWEEP_TAG: self._sweep_id, TRIAL_TAG: key, KIND_TAG: kind}
            created = self.client.create_run(self.experiments[kind], _milliseconds(at), all_tags, name)
            self[key] = _slim(created, kind)
        return self[key]

    def delete(self, key: str) -> None:
        self.client.delete_run(self.pop(key).id)

    def points(self, run: Run) -> Points:
        if run.points is None:
            curves = [key for key in self.client.get_run(run.id).data.metrics if key.startswith(_CURVE)]
            run.points = {
                (key.removeprefix(_CURVE), point.step): point.value
                for key in curves
                for point in self.client.get_metric_history(run.id, key)
            }
        return run.points

    def log(
        self,
        run: Run,
        tags: Mapping[str, str],
        params: Mapping[str, object] = {},
        metrics: Mapping[str, float] = {},
        points: Mapping[tuple[str, int], float] = {},
    ) -> None:
        """Send what the run lacks."""
        from mlflow.entities import Metric, Param, RunTag

        # With its first timestamp, a trial's figure that is logged again is the same point.
        at = run.started if params else _milliseconds(None)
        values = [
            Metric(as_key(name), value, at, 0) for name, value in metrics.items() if not math.isinf(value)
        ]
        # MLflow shows a key's last step, so the curves have keys apart from the chosen epoch's figures.
        known = self.points(run) if points else {}
        points = {place: value for place, value in points.items() if place not in known}
        values += [Metric(_CURVE + name, value, at, epoch) for (name, epoch), value in points.items()]
        # A parameter can never change, and a model's folder may have moved since a failed try.
        new_params = (
            [] if run.has_params else [Param(as_key(name), str(value)) for name, value in params.items()]
        )
        new_tags = [RunTag(name, value) for name, value in tags.items() if run.tags.get(name) != value]
        if values or new_params or new_tags:
            self.client.log_batch(run.id, values, new_params, new_tags)
        known |= points
        run.tags |= tags
        run.has_params |= bool(params)

    def restate(self, run: Run, tags: Mapping[str, str], metrics: Mapping[str, float]) -> None:
        """Replace a parent's figures. MLflow cannot drop a metric, so an outdated one becomes NaN."""
        logged = self.client.get_run(run.id).data.metrics
        wanted = dict.fromkeys(filter(_OF_PARENT.fullmatch, logged), math.nan)
        wanted |= {as_key(name): value for name, value in metrics.items()}
        changed = {
            key: value for key, value in wanted.items() if key not in logged or differ(logged[key], value)
        }
        self.log(run, tags, metrics=changed)

    def set_status(self, run: Run, status: str, at: float | None = None) -> None:
        if status == run.status:
            return
        if status == "RUNNING":
            self.client.update_run(run.id, status)
        else:
            self.client.set_terminated(run.id, status, max(_milliseconds(at), run.started))
            run.points = None
        run.status = status

    def _kind_of(self, untagged: Any) -> str:
        """Version 0.1.0 logged no kind, but had an experiment for each."""
        return self._experiment(untagged.info.experiment_id).name.removeprefix(EXPERIMENT_PREFIX)

    def _experiment_ids(self) -> list[str]:
        return list({*self.experiments.values()})

    def _search(self) -> Iterator[Any]:
        experiments, query = self._experiment_ids(), f"tags.`{SWEEP_TAG}` = '{self._sweep_id}'"
        token = None
        while experiments:
            page = self.client.search_runs(experiments, query, max_results=_RUNS_A_PAGE, page_token=token)
            yield from page
            if not (token := page.token):
                return


def _slim(run: Any, kind: str) -> Run:
    info, data = run.info, run.data
    return Run(
        id=info.run_id,
        experiment=info.experiment_id,
        kind=kind,
        started=info.start_time,
        status=info.status,
        artifact_uri=info.artifact_uri,
        has_params=bool(data.params),
        tags=data.tags,
        points=None if data.metrics else {},
    )


def _milliseconds(at: float | None) -> int:
    """None is now."""
    return round(1000 * (time.time() if at is None else at))
