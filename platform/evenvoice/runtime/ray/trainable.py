"""What a Tune worker runs: one pack, of emotion models or of codes."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray import tune

from evenvoice.codes.protocol import RetrievalSets
from evenvoice.emotion.checkpoint import Checkpoint
from evenvoice.emotion.data import EmotionData
from evenvoice.errors import UserError, described, is_outage
from evenvoice.plugins import Shipment
from evenvoice.results.folder import RunFolder, Trial
from evenvoice.results.winners import settings_of
from evenvoice.runtime import collect_garbage_less_often
from evenvoice.store.visibility import exists
from evenvoice.sweep.listener import Epoch, Figures
from evenvoice.sweep.standing import NO_SCORE, Curves, standing

SCORE = "score"
"""The metric that searchers and schedulers maximise."""


@dataclass(frozen=True)
class Work:
    """What all the packs of a sweep share."""

    emotion: EmotionData | None
    codes: RetrievalSets | None
    folder: RunFolder
    commit: str
    mark: Path
    checkpoint_seconds: float
    plugins: Shipment
    is_scheduled: bool
    """Whether a scheduler judges each epoch."""


@dataclass(frozen=True, repr=False)
class Assignment:
    """What a worker needs to know of one pack."""

    members: list[tuple[Any, Trial]]
    """Each trial, after its settings."""
    checkpoint: Path
    gpu_share: float
    best_known: Mapping[int, float] = field(default_factory=dict)
    """The best accuracy that the search's other packs had at each epoch."""

    @property
    def trials(self) -> list[Trial]:
        return [trial for _, trial in self.members]

    def config(self) -> dict[str, Any]:
        """The Tune trial's configuration. A parameter in which the members differ, such as λ, is a list."""
        members = list(map(settings_of, self.trials))
        values = {name: [own.get(name) for own in members] for member in members for name in member}
        return {name: own if len(set(own)) > 1 else own[0] for name, own in values.items()} | {"pack": self}

    def __repr__(self) -> str:
        return self.checkpoint.stem


_trainers: dict[Path, Any] = {}
"""Tune reuses an actor for many packs. This keeps one sweep's features open, or on its GPU, between them."""


def train_pack(config: dict[str, Any], work: Work) -> None:
    """Report every epoch. The last report adds `failures` and `finished`, or else names a kind of fault."""
    # Tune loses its next trial if this function takes longer to unwind, and allows only 2 s by default.
    os.environ["TUNE_FUNCTION_THREAD_TIMEOUT_S"] = "600"
    collect_garbage_less_often()
    pack: Assignment = config["pack"]
    reports = _Reports(pack, work)
    try:
        with ThreadPoolExecutor(1) as sender:
            # A report waits for the driver's verdict. Without a scheduler, training need not wait with it.
            send = tune.report if work.is_scheduled else lambda report: sender.submit(tune.report, report)
            failures = _train(pack, work, lambda epoch: reports.add(epoch, send))
        tune.report(reports.final() | {"failures": list(failures.items()), "done": True})
    except (UserError, OSError) as error:
        tune.report(reports.fault("fatal", str(error)) | {"is_outage": is_outage(error)})
    except Exception as error:
        from evenvoice.hardware import is_out_of_memory

        tune.report(reports.fault("out_of_memory" if is_out_of_memory(error) else "error", described(error)))
        raise  # Tune then replaces this process, whose GPU may be in any state.


class _Reports:
    """Each has the pack's score, its leading member's figures and, under `members`, everyone's."""

    def __init__(self, pack: Assignment, work: Work) -> None:
        self._pack, self._work, self._curves = pack, work, Curves(pack.trials)
        self._epoch = Epoch(0, {})

    def add(self, epoch: Epoch, send: Callable[[dict[str, Any]], object]) -> None:
        """The last epoch's report waits for the results, so that no scheduler stops a pack that is done."""
        _require_mark(self._work)
        self._epoch = epoch
        self._curves.add(epoch)
        if not epoch.is_last:
            send(self._report(self._curves.members(), self._pack.best_known.get(epoch.number, NO_SCORE)))

    def final(self) -> dict[str, Any]:
        folder, members = self._work.folder, []
        for trial in self._pack.trials:
            if folder.is_finished(trial) and (result := folder.result(trial)):
                valid = {name: one for name, one in result["metrics"].items() if name.startswith("valid/")}
                members.append((trial, valid))
        report = self._report(members, max(self._pack.best_known.values(), default=NO_SCORE))
        return report | {"finished": [trial.key for trial, _ in members]}

    def fault(self, kind: str, reason: str) -> dict[str, Any]:
        return {SCORE: NO_SCORE, "epoch": self._epoch.number, kind: reason}

    def _report(self, members: list[tuple[Trial, Figures]], best_known: float) -> dict[str, Any]:
        score, points, leader = standing(members, best_known)
        return next((figures for trial, figures in members if trial is leader), {}) | {
            SCORE: score,
            "points": points,
            "epoch": max(self._epoch.number, 1),
            "members": list(self._epoch.figures.items()),
        }


def _train(pack: Assignment, work: Work, on_epoch: Callable[[Epoch], None]) -> dict[str, str]:
    # Imported here, in the worker, to spare the driver the seconds that torch takes.
    from evenvoice.hardware import worker_device
    from evenvoice.sweep.pack_trainer import PackTrainer

    _require_mark(work)
    if work.mark not in _trainers:
        _trainers.clear()
        work.plugins.unpack()
        device = worker_device(pack.gpu_share)
        _trainers[work.mark] = PackTrainer(
            work.emotion, work.codes, work.folder, work.commit, device, work.is_scheduled
        )
    exists(pack.checkpoint)  # Another node may have written it since this one last looked.
    checkpoint = Checkpoint(pack.checkpoint, work.checkpoint_seconds)
    return _trainers[work.mark].train(dict(pack.members), on_epoch, checkpoint)


def _require_mark(work: Work) -> None:
    if not exists(work.mark):
        raise UserError(
            f"A worker cannot see {work.folder.path} (--out). "
            "On a cluster, it must be on a volume that all nodes share."
        )
