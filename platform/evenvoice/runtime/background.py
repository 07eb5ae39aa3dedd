"""Keeps MLflow up to date while a sweep runs."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from evenvoice.runtime.tracking import Mirror, database_uri, tracking_server
from evenvoice.sweep.folder import RunFolder, Sweep, Trial

log = logging.getLogger(__name__)


class BackgroundMirror:
    """The only writer, on a thread of its own: training never waits for MLflow, nor fails with it."""

    def __init__(self, folder: RunFolder, sweep: Sweep) -> None:
        server = tracking_server()
        self._uri = server or database_uri(folder.path)
        self._thread = ThreadPoolExecutor(1)
        artifacts = (
            None if server and server.startswith(("http", "databricks")) else folder.path / "mlartifacts"
        )
        self._mirror = self._thread.submit(Mirror, self._uri, folder, sweep, artifacts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, interruption: type[BaseException] | None, *_: object) -> None:
        if interruption:
            self._thread.submit(lambda: self._mirror.result().abandon())
        self._thread.shutdown()

    def log_trials(self, trials: list[Trial]) -> None:
        # Whatever fails here is tried again at the end.
        self._thread.submit(lambda: self._mirror.result().log_trials(trials))

    def conclude(self, sweep: Sweep) -> None:
        if error := self._thread.submit(lambda: self._mirror.result().conclude(sweep)).exception():
            log.warning(
                "MLflow is not up to date: %s\nThe results are safe in the run folder. "
                "The same command logs what is missing, and trains nothing again.",
                str(error)[:300],
            )
