"""Does a job's work on Ray, with as many workers for each stage as its size makes useful."""

import math
from dataclasses import replace
from functools import cached_property

from evenvoice.extraction.shards import Extraction, Shard
from evenvoice.progress import said_if_slow
from evenvoice.results.folder import RunFolder
from evenvoice.runtime.ray import worker_checks
from evenvoice.runtime.ray.placement import Workers, grow, place
from evenvoice.runtime.settings import RaySettings
from evenvoice.settings import EncoderPrecision
from evenvoice.sweep.listener import Listener
from evenvoice.sweep.plan import Plan
from evenvoice.sweep.study import Study

# A small job should not have the autoscaler start many GPU nodes.
_SHARDS_A_GPU, _PACKS_A_GPU = 64, 4


class RayBackend:
    """Needs a connection to Ray. Ray Data and Tune are slow to import, so each stage imports its own."""

    def __init__(self, settings: RaySettings, is_private: bool) -> None:
        self._settings, self._is_private = settings, is_private
        self._placed: dict[tuple[int, int], Workers] = {}
        self._precision: EncoderPrecision | None = None

    def precision(self, shards: list[Shard]) -> EncoderPrecision:
        self._precision = self._precision or worker_checks.common_precision(self._extractors(shards))
        return self._precision

    def extract(self, extraction: Extraction, shards: list[Shard]) -> None:
        workers = self._extractors(shards)
        if extraction.precision == "auto":
            extraction = replace(extraction, precision=self.precision(shards))
        from evenvoice.runtime.ray.extract import extract_shards

        extract_shards(extraction, shards, workers)

    def train(
        self,
        plan: Plan,
        pending: set[str],
        folder: RunFolder,
        commit: str,
        listener: Listener,
    ) -> dict[str, str]:
        packs = sum(any(plan.trials[member].key in pending for member in pack) for pack in plan.packs)
        workers = self._workers(math.ceil(packs / _PACKS_A_GPU), len(pending), to_train=True)
        from evenvoice.runtime.ray.tune import Job, train_trials

        return train_trials(Job(plan, folder, commit, self._settings, workers, listener), pending)

    def search(
        self, study: Study, plan: Plan, folder: RunFolder, commit: str, listener: Listener
    ) -> dict[str, str]:
        draws = max(int(study.budget) - len(study.ended), 1) if math.isfinite(study.budget) else 1
        workers = self._workers(math.ceil(draws / _PACKS_A_GPU), draws, to_train=True)
        from evenvoice.runtime.ray.search import Search
        from evenvoice.runtime.ray.tune import Job, run_search

        job = Job(plan, folder, commit, self._settings, workers, listener)
        return run_search(job, Search(study, plan, folder))

    def _extractors(self, shards: list[Shard]) -> Workers:
        return self._workers(math.ceil(len(shards) / _SHARDS_A_GPU), len(shards))

    def _workers(self, useful_gpus: int, useful_cpus: int, to_train: bool = False) -> Workers:
        useful = useful_gpus, useful_cpus
        if not self._placed:
            self._placed[useful] = place(self._settings, *useful)
        elif useful not in self._placed:
            self._placed[useful] = grow(next(iter(self._placed.values())), self._settings, *useful)
        workers = self._placed[useful]
        # On a cluster, or where GPUs were asked for, a worker that cannot use its GPU stops the job instead.
        may_leave_gpus = workers.gpus_each and self._is_private and self._settings.gpus is None
        if may_leave_gpus and (problem := self._gpus.training if to_train else self._gpus.extraction):
            from evenvoice.hardware import announce_cpu

            announce_cpu(problem)
            return place(self._settings.model_copy(update={"gpus": 0}), *useful)
        return workers

    @cached_property
    def _gpus(self) -> worker_checks.GpuProblems:
        with said_if_slow("Trying the GPU"):
            return worker_checks.gpu_problems()
