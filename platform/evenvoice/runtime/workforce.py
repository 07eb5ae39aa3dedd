"""The work that runs on Ray. Ray is imported and started only when some is left to do."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from evenvoice.sweep.extraction import Extraction, Shard
from evenvoice.sweep.folder import RunFolder, Trial
from evenvoice.sweep.plan import Plan
from evenvoice.sweep.resources import RaySettings

if TYPE_CHECKING:
    from evenvoice.runtime.session import Workers


class Workforce(ExitStack):
    def __init__(self, settings: RaySettings) -> None:
        super().__init__()
        self._settings = settings

    def extract(self, extraction: Extraction, shards: list[Shard]) -> None:
        if not shards:
            return
        from evenvoice.runtime.extract import extract_shards

        for encoder in filter(None, (extraction.frame_encoder, extraction.speaker_encoder)):
            encoder.folder()  # One download, and a clear error, before the workers ask for it.
        extract_shards(extraction, shards, self._workers)

    def train(
        self, plan: Plan, folder: RunFolder, commit: str, on_pack_end: Callable[[list[Trial]], None]
    ) -> dict[str, str]:
        """Returns the error of each trial that failed, by its key."""
        pending = {settings for settings, trial in plan.trials.items() if not folder.is_finished(trial)}
        if not pending:
            return {}
        from evenvoice.runtime.tune import train_trials

        return train_trials(plan, pending, folder, commit, self._workers, on_pack_end)

    @cached_property
    def _workers(self) -> "Workers":
        from evenvoice.runtime.session import ray_session

        return self.enter_context(ray_session(self._settings))
