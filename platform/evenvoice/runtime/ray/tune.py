"""The sweep on Ray Tune. A Tune trial trains one pack, and Tune retries it if its worker dies."""

import io
import logging
import math
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from typing import Any

from ray import tune

from evenvoice.errors import UserError
from evenvoice.plugins import Shipment
from evenvoice.progress import progress, say
from evenvoice.results.folder import RunFolder
from evenvoice.runtime.ray.environment import variables_set
from evenvoice.runtime.ray.placement import WaitNotice, Workers, lost_nodes
from evenvoice.runtime.ray.trainable import Assignment, Work, train_pack
from evenvoice.runtime.settings import RaySettings
from evenvoice.sweep.listener import Epoch, Listener
from evenvoice.sweep.pack_queue import PackQueue, QueuedPack
from evenvoice.sweep.plan import Plan

_RETRIES = 2
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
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


class _Source(tune.search.Searcher):
    """Hands Tune the queue's packs, which grow in number when one is split or has to run again."""

    def __init__(self, plan: Plan, queue: PackQueue, tries: dict[str, _Try], gpu_share: float) -> None:
        super().__init__()
        self._members, self._queue, self._tries, self._gpu_share = plan.by_key(), queue, tries, gpu_share

    def suggest(self, trial_id: str) -> Any:
        if not self._queue.waiting:
            return None if self._tries else self.FINISHED
        pack = self._queue.take()
        share = 1 if pack.needs_whole_gpu else self._gpu_share
        assignment = Assignment([self._members[key] for key in pack.keys], pack.checkpoint, share)
        self._tries[trial_id] = _Try(pack, assignment, lost_nodes())
        return assignment.config()

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """Tune requires this method, but it is `_Watcher` that tells the queue how a try ended."""

    def __getstate__(self) -> dict:
        """Save nothing. Tune pickles its parts for `Tuner.restore`, but the run folder does that job."""
        return {}


class _Watcher(tune.Callback):
    """Tells the queue how each try ended, and the listener and the user how the sweep is going."""

    def __init__(
        self,
        queue: PackQueue,
        tries: dict[str, _Try],
        notice: WaitNotice,
        show: Callable[[float], None],
        listener: Listener,
    ) -> None:
        self._queue, self._tries, self._notice = queue, tries, notice
        self._show, self._listener = show, listener
        self._total = len(queue.unsettled)
        self._running: set[str] = set()
        self._fatal: str | None = None

    __getstate__ = _Source.__getstate__

    def on_step_end(self, iteration: int, trials: list, **info: Any) -> None:
        if self._fatal:
            raise UserError(self._fatal)
        (self._notice.reset if self._running else self._notice.give)()

    def on_trial_start(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._running.add(trial.trial_id)
        members = self._tries[trial.trial_id].assignment.trials
        self._listener.on_start([one for one in members if one.key in self._queue.unsettled])

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
        self._tries[trial.trial_id].report = result
        self._fatal = self._fatal or result.get("fatal")
        if "error" in result or "out_of_memory" in result:
            trial.max_failures = 0  # Tune would retry any exception, and the same pack would raise it again.
        elif result.get("members"):
            epoch = Epoch(result["epoch"], dict(result["members"]), "finished" in result)
            self._listener.on_epoch(epoch.of(self._queue.unsettled))
            self._advance()

    def on_trial_recover(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._running.discard(trial.trial_id)
        say(f"A pack of {len(self._tries[trial.trial_id].pack.keys)} lost its worker")

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._running.discard(trial.trial_id)
        if not (ended := self._tries.pop(trial.trial_id, None)) or self._fatal:
            return
        pack, report = ended.pack, ended.report
        if "finished" in report:
            self._queue.ended(pack, dict(report["failures"]), report["finished"])
        elif "error" in report:
            self._queue.failed(pack, report["error"])
        elif "out_of_memory" in report:
            say(f"A pack of {len(pack.keys)} ran out of memory")
            self._queue.ran_out_of_memory(pack, report["out_of_memory"], ended.assignment.gpu_share in (0, 1))
        else:
            say(f"A pack of {len(pack.keys)} lost its worker")
            self._queue.kept_dying(pack, lost_a_node=lost_nodes() != ended.lost_before)
        self._listener.on_end(ended.assignment.trials)
        self._advance()

    on_trial_error = on_trial_complete

    def _advance(self) -> None:
        running = sum(
            min(one.report.get("epoch", 0) / int(trial.params.get("epochs", 1)), 1)
            for one in self._tries.values()
            for trial in one.assignment.trials
            if trial.key in self._queue.unsettled
        )
        self._show(self._total - len(self._queue.unsettled) + 0.99 * running)


def train_trials(
    plan: Plan,
    pending: set[str],
    folder: RunFolder,
    commit: str,
    settings: RaySettings,
    workers: Workers,
    listener: Listener,
) -> dict[str, str]:
    """Train the trials with these keys into the run folder. Returns the error of each that failed."""
    queue, tries = PackQueue(plan, pending, folder, workers.count), dict[str, _Try]()
    plugins = Shipment.of("head", "loss", "penalty", "metric", "code")
    work = Work(
        plan.emotion, plan.codes, folder, commit, queue.mark, settings.checkpoint_seconds, plugins, False
    )
    # Ray fills one GPU before the next, so packs share only when every GPU gets as many.
    sharing = max(min(settings.packs_per_gpu, len(queue.waiting) // workers.count) * workers.gpus_each, 1)
    source = _Source(plan, queue, tries, workers.gpus_each * math.floor(1000 / sharing) / 1000)
    with progress("Training trials", len(pending)) as show:
        watcher = _Watcher(queue, tries, WaitNotice(workers), show, listener)
        _tune(work, source, watcher, workers.count * sharing)
    return queue.failures


def _tune(work: Work, source: _Source, watcher: _Watcher, at_once: int) -> None:
    trainable = tune.with_resources(
        tune.with_parameters(train_pack, work=work),
        lambda config: tune.PlacementGroupFactory([{"CPU": 1, "GPU": config["pack"].gpu_share}]),
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Only the driver uses Tune's storage: the run folder is the record. Tune prints at any verbosity.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage,
        variables_set(_TUNE_ENVIRONMENT),
        redirect_stdout(io.StringIO()),
    ):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=source,
                num_samples=-1,
                reuse_actors=True,
                max_concurrent_trials=at_once,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=storage,
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                verbose=0,
                callbacks=[watcher],
                # In a notebook, the default reporter would clear the cell's output.
                progress_reporter=tune.CLIReporter(),
            ),
        ).fit()
