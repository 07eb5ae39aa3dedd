"""The sweep on Ray Tune. A Tune trial trains one pack, and Tune retries it if its worker dies."""

import io
import logging
import math
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray import tune

from evenvoice.errors import Outage, UserError
from evenvoice.plugins import Shipment
from evenvoice.progress import progress, say
from evenvoice.results.folder import SEARCH, RunFolder
from evenvoice.runtime.ray.environment import variables_set
from evenvoice.runtime.ray.placement import WaitNotice, Workers, lost_nodes
from evenvoice.runtime.ray.trainable import Assignment, Work, train_pack
from evenvoice.runtime.settings import RaySettings
from evenvoice.sweep.listener import Epoch, Listener
from evenvoice.sweep.pack_queue import PackQueue, QueuedPack
from evenvoice.sweep.plan import Plan

if TYPE_CHECKING:
    from evenvoice.runtime.ray.search import Search

_RETRIES = 2
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


@dataclass
class _Try:
    """One Tune trial."""

    pack: QueuedPack
    assignment: Assignment
    lost_before: set[str]
    """The nodes that were lost before it began."""
    report: dict[str, Any] = field(default_factory=dict)
    """Its latest."""


@dataclass(frozen=True)
class Job:
    """What to train on and where, and whom to tell."""

    plan: Plan
    folder: RunFolder
    commit: str
    settings: RaySettings
    workers: Workers
    listener: Listener


class _Source(tune.search.Searcher):
    """Hands Tune the queue's packs. They grow in number when one is split, runs again or is drawn."""

    def __init__(
        self, queue: PackQueue, tries: dict[str, _Try], gpu_share: float, search: "Search | None"
    ) -> None:
        super().__init__()
        self._queue, self._tries, self._gpu_share, self._search = queue, tries, gpu_share, search

    def suggest(self, trial_id: str) -> Any:
        if self._search and not self._queue.waiting:
            self._search.draw()
        if not self._queue.waiting:
            return None if self._tries else self.FINISHED
        pack = self._queue.take()
        assignment = Assignment(
            members=list(self._queue.members(pack).items()),
            checkpoint=pack.checkpoint,
            gpu_share=1 if pack.needs_whole_gpu else self._gpu_share,
            best_known=self._search.study.best_known() if self._search else {},
        )
        self._tries[trial_id] = _Try(pack, assignment, lost_nodes())
        return assignment.config()

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """Tune requires this method, but it is `_Watcher` that tells the queue how a try ended."""

    def __getstate__(self) -> dict:
        """Save nothing. Tune pickles its parts for `Tuner.restore`, but the run folder does that job."""
        return {}


class _Watcher(tune.Callback):
    """Tells the queue and any search how each try went, and the listener and the user how far they are."""

    def __init__(
        self,
        job: Job,
        queue: PackQueue,
        tries: dict[str, _Try],
        search: "Search | None",
        show: Callable[[float], None],
    ) -> None:
        self._queue, self._tries, self._search, self._show = queue, tries, search, show
        self._listener, self._notice = job.listener, WaitNotice(job.workers)
        self._total = len(queue.unsettled)
        self._running: set[str] = set()
        self._fatal: Exception | None = None

    __getstate__ = _Source.__getstate__

    def on_step_end(self, iteration: int, trials: list, **info: Any) -> None:
        if self._fatal:
            raise self._fatal
        (self._notice.reset if self._running else self._notice.give)()

    def on_trial_start(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._running.add(trial.trial_id)
        members = self._tries[trial.trial_id].assignment.trials
        self._listener.on_start([one for one in members if one.key in self._queue.unsettled])
        if self._search:
            self._search.on_start()

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
        self._tries[trial.trial_id].report = result
        if "fatal" in result:
            self._fatal = self._fatal or (Outage if result["is_outage"] else UserError)(result["fatal"])
        elif "error" in result or "out_of_memory" in result:
            trial.max_failures = 0  # Tune would retry any exception, and the same pack would raise it again.
        else:
            epoch = Epoch(result["epoch"], dict(result["members"]), "finished" in result)
            if (unsettled := epoch.of(self._queue.unsettled)).figures:
                self._listener.on_epoch(unsettled)
            if self._search:
                self._search.on_report(self._tries[trial.trial_id].pack, result)
            self._advance()

    def on_trial_recover(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._running.discard(trial.trial_id)
        say(f"A pack of {len(self._tries[trial.trial_id].pack.keys)} lost its worker")

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._end(trial.trial_id, has_died=False)

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._end(trial.trial_id, has_died=True)

    def _end(self, trial_id: str, has_died: bool) -> None:
        self._running.discard(trial_id)
        if not (ended := self._tries.pop(trial_id, None)) or self._fatal:
            return
        try:
            self._settle(ended, has_died)
        except Exception as error:  # Tune would take it for a fault of the trial's, and retry that.
            self._fatal = error
        self._listener.on_end(ended.assignment.trials)
        self._advance()

    def _settle(self, ended: _Try, has_died: bool) -> None:
        pack, report = ended.pack, ended.report
        if "finished" in report:
            self._queue.ended(pack, dict(report["failures"]), report["finished"])
        elif "error" in report:
            self._queue.failed(pack, report["error"])
        elif "out_of_memory" in report:
            say(f"A pack of {len(pack.keys)} ran out of memory")
            self._queue.ran_out_of_memory(pack, report["out_of_memory"], ended.assignment.gpu_share in (0, 1))
        elif self._search and not has_died:
            self._search.on_stop(stopped := self._queue.stopped(pack))
            self._listener.on_stop([trial for trial in ended.assignment.trials if trial.key in stopped])
        else:
            say(f"A pack of {len(pack.keys)} lost its worker")
            self._queue.kept_dying(pack, lost_a_node=lost_nodes() != ended.lost_before)
        if self._search:
            self._search.on_end(pack)

    def _advance(self) -> None:
        if self._search:
            self._show(self._search.progress)
            return
        running = sum(
            min(one.report.get("epoch", 0) / int(trial.params.get("epochs", 1)), 1)
            for one in self._tries.values()
            for trial in one.assignment.trials
            if trial.key in self._queue.unsettled
        )
        self._show(self._total - len(self._queue.unsettled) + 0.99 * running)


def train_trials(job: Job, pending: set[str]) -> dict[str, str]:
    """Train the trials with these keys into the run folder. Returns the error of each that failed."""
    queue = PackQueue(job.plan, pending, job.folder, job.workers.count)
    with (
        progress("Training trials", len(pending)) as show,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
    ):
        # Tune's own files cost time, so a grid keeps them only for the callbacks that may write among them.
        storage = job.folder.path / SEARCH / "grid" if job.plan.callbacks else Path(scratch)
        _tune(job, queue, None, storage, show)
    return queue.failures


def run_search(job: Job, search: "Search") -> dict[str, str]:
    """Draw and train until the study's budget is spent. Returns the error of each trial that failed."""
    with progress(*search.extent) as show:
        _tune(job, search.queue, search, search.study.home(job.folder), show)
    return search.queue.failures


def _tune(
    job: Job, queue: PackQueue, search: "Search | None", storage: Path, show: Callable[[float], None]
) -> None:
    workers, scheduler, tries = job.workers, search.scheduler if search else None, dict[str, _Try]()
    work = Work(
        emotion=job.plan.emotion,
        codes=job.plan.codes,
        folder=job.folder,
        commit=job.commit,
        mark=queue.mark,
        checkpoint_seconds=job.settings.checkpoint_seconds,
        plugins=Shipment.of("head", "loss", "penalty", "metric", "code"),
        is_scheduled=scheduler is not None,
    )
    # Ray fills one GPU before the next, so packs share only when every GPU gets as many.
    packs = len(queue.waiting) + (search.study.budget - len(search.study.draws) if search else 0)
    sharing = max(int(min(job.settings.packs_per_gpu, packs / workers.count)) * workers.gpus_each, 1)
    trainable = tune.with_resources(
        tune.with_parameters(train_pack, work=work),
        lambda config: tune.PlacementGroupFactory([{"CPU": 1, "GPU": config["pack"].gpu_share}]),
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    loggers = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "0" if search else "1"}
    # Tune prints at any verbosity.
    with variables_set(_TUNE_ENVIRONMENT | loggers), redirect_stdout(io.StringIO()):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Source(
                    queue, tries, workers.gpus_each * math.floor(1000 / sharing) / 1000, search
                ),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                max_concurrent_trials=workers.count * sharing,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=str(storage),
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                verbose=0,
                callbacks=[_Watcher(job, queue, tries, search, show), *job.plan.callbacks],
                # In a notebook, the default reporter would clear the cell's output.
                progress_reporter=tune.CLIReporter(),
            ),
        ).fit()
