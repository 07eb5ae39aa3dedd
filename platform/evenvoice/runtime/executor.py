"""Hands a job's unfinished work to Ray or, under `ray=none`, to this process."""

from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, cast

from evenvoice.extraction.shards import Extraction, Shard
from evenvoice.progress import said_if_slow
from evenvoice.results.folder import RunFolder
from evenvoice.runtime.settings import RaySettings
from evenvoice.settings import EncoderPrecision
from evenvoice.store.atomic import remove_drafts
from evenvoice.store.features import FORMAT
from evenvoice.sweep.listener import Listener
from evenvoice.sweep.plan import Plan
from evenvoice.sweep.search_plan import repeat_winners

if TYPE_CHECKING:
    from evenvoice.runtime.local import LocalBackend
    from evenvoice.runtime.ray.backend import RayBackend

# Another job may be writing to the store, but to no file for this long.
_ABANDONED_SECONDS = 3600


class Executor(ExitStack):
    """Starts or joins Ray only once there is work to do, and leaves it when the `with` block ends."""

    def __init__(self, settings: RaySettings | None) -> None:
        super().__init__()
        self._settings = settings

    def precision(self, shards: list[Shard]) -> EncoderPrecision:
        """What `auto` means for the whole job, on the workers that will extract these shards."""
        return self._backend.precision(shards)

    def extract(self, extraction: Extraction, shards: list[Shard]) -> None:
        remove_drafts(extraction.store / FORMAT, "*", _ABANDONED_SECONDS)
        if not shards:
            return
        for encoder in extraction.checkpoints:
            with said_if_slow(f"Downloading {encoder.name}"):
                encoder.folder()  # One download, and a clear error, before the workers ask for it.
        self._backend.extract(extraction, shards)

    def train(self, plan: Plan, folder: RunFolder, commit: str, listener: Listener) -> dict[str, str]:
        """Run the plan's studies, whose draws join the plan, and train its unfinished trials.

        Returns the error of each trial that failed, by its key.
        """
        failures: dict[str, str] = {}
        for study in plan.studies:
            study.resume(folder)
            # A failed or damaged trial of a draw that has ended trains again, but is not judged again.
            for pack in filter(None, map(study.unstopped, study.ended)):
                plan.add_pack(pack)
            if study.has_work():
                # A space with a search has been refused unless it has Ray.
                failures |= cast("RayBackend", self._backend).search(study, plan, folder, commit, listener)
        drawn = {one: trial for study in plan.studies for pack in study.packs for one, trial in pack.items()}
        plan.trials = drawn | plan.trials
        repeat_winners(plan, folder)
        while True:
            trials = (plan.trials[one] for pack in plan.packs for one in pack)
            pending = [one for one in trials if one.key not in failures and not folder.is_finished(one)]
            for trial in pending:
                folder.withdraw(trial)
            keys = {trial.key for trial in pending}
            failures |= self._backend.train(plan, keys, folder, commit, listener) if keys else {}
            # A winner that fails on another seed gives way to the next best.
            if not repeat_winners(plan, folder):
                break
        folder.remove_packs()
        return failures

    @cached_property
    def _backend(self) -> "LocalBackend | RayBackend":
        """Only the one in use is imported, since torch and Ray each take seconds."""
        if not self._settings:
            from evenvoice.runtime.local import LocalBackend

            return LocalBackend()
        from evenvoice.runtime.ray.backend import RayBackend
        from evenvoice.runtime.ray.session import connected

        return RayBackend(self._settings, is_private=self.enter_context(connected(self._settings)))
