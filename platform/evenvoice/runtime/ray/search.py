"""A study while Tune runs it: new draws go into the queue, and what Tune reports goes into the history."""

import math
import time
from dataclasses import replace
from typing import Any

from evenvoice.results.folder import RunFolder
from evenvoice.runtime.ray.searchers import UsersSearcher, scheduler_for, searcher_for
from evenvoice.sweep.listener import Figures
from evenvoice.sweep.pack_queue import PackQueue, QueuedPack
from evenvoice.sweep.plan import Plan
from evenvoice.sweep.study import Pack, Study

# A mistake that fails every draw should not use up a budget of hours.
_MOST_FAILURES_IN_A_ROW = 10


class Search:
    def __init__(self, study: Study, plan: Plan, folder: RunFolder) -> None:
        self.study, self._folder = study, folder
        self._draws = {
            trial.key: draw
            for draw, pack in zip(study.draws, study.packs, strict=True)
            for trial in pack.values()
        }
        self._failed_in_a_row, self._has_run_out = 0, False
        self.scheduler, self._searcher = scheduler_for(study, self._draws), searcher_for(study)
        self._latest: dict[str, Figures] = {}
        self._spent_before, self._began = study.seconds_spent, math.inf
        self.queue = self._resumed(replace(plan, emotion_packs=[], code_packs=[], trials={}))

    @property
    def seconds_spent(self) -> float:
        """The wait for the first worker does not count, or the first study would have less time."""
        return self._spent_before + max(time.monotonic() - self._began, 0)

    @property
    def extent(self) -> tuple[str, int]:
        """What the progress is called, and its total."""
        if math.isfinite(self.study.budget):
            return f"Searching {self.study.name}, draws", int(self.study.budget)
        return f"Searching {self.study.name}, seconds", math.ceil(self.study.seconds)

    @property
    def progress(self) -> float:
        done = len(self.study.ended) if math.isfinite(self.study.budget) else self.seconds_spent
        return min(done, self.extent[1])

    def draw(self) -> None:
        """Add a pack to the queue, unless the budget is spent or the searcher has nothing new."""
        is_over = self._has_run_out or self._failed_in_a_row >= _MOST_FAILURES_IN_A_ROW
        if is_over or not self.study.may_draw(self.seconds_spent):
            return
        for attempt, suggestion in enumerate(self._searcher.suggestions()):
            if suggestion is None:
                return
            if pack := self.study.add(self._folder, suggestion, attempt):
                self._draws |= dict.fromkeys((trial.key for trial in pack.values()), self.study.draws[-1])
                self.queue.add(pack)
                return
        self._has_run_out = True
        # A user's searcher may have more to give the next time.
        if self.study.draws and not isinstance(self._searcher, UsersSearcher):
            self.study.draws[-1].is_last = True
            self.study.save(self._folder, self.study.draws[-1])

    def on_start(self) -> None:
        self._began = min(self._began, time.monotonic())

    def on_report(self, pack: QueuedPack, report: dict[str, Any]) -> None:
        draw, epoch = self._draws[pack.keys[0]], report["epoch"]
        draw.note(epoch, report["points"])
        for key, figures in report["members"]:
            valid = {name: value for name, value in figures.items() if name.startswith("valid/")}
            self._latest[key] = valid | {"stopped_epoch": epoch}
        self._searcher.on_report(draw, report)

    def on_stop(self, keys: list[str]) -> None:
        for key in keys:
            self._draws[key].stopped[key] = self._latest.get(key, {})

    def on_end(self, pack: QueuedPack) -> None:
        draw = self._draws[pack.keys[0]]
        keys = {trial.key for trial in self.study.packs[draw.number].values()}
        if self.queue.unsettled.isdisjoint(keys):
            draw.ended_at, draw.has_failed = self.seconds_spent, keys <= self.queue.failures.keys()
            self._failed_in_a_row = self._failed_in_a_row + 1 if draw.has_failed else 0
            self._searcher.on_end(draw)
        self.study.save(self._folder, draw)

    def _resumed(self, plan: Plan) -> PackQueue:
        """The queue of the draws that an earlier job left open. Each goes on from its checkpoint."""
        study, pending, unscored = self.study, set[str](), list[Pack]()
        for pack in (study.unstopped(draw) for draw in study.draws if draw.ended_at is None):
            untrained = [trial for trial in pack.values() if not self._folder.is_finished(trial)]
            for trial in untrained:
                self._folder.withdraw(trial)
                pending.add(trial.key)
            (plan.add_pack if untrained else unscored.append)(pack)
        queue = PackQueue(plan, pending, self._folder, workers=1, name=study.id)
        for pack in unscored:
            queue.add(pack)
        return queue
