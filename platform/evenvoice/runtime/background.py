"""Keeps MLflow up to date while a sweep runs."""

import logging
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Self

from evenvoice.runtime.tracking import Mirror, database_uri, named_database, tracking_server
from evenvoice.sweep.folder import RunFolder, Sweep, Trial

log = logging.getLogger(__name__)


class BackgroundMirror:
    """The only writer, on a thread of its own: training never waits for MLflow, nor fails with it."""

    def __init__(self, folder: RunFolder, sweep: Sweep) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._mirror = self._thread.submit(_open, folder, sweep)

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


def _open(folder: RunFolder, sweep: Sweep) -> Mirror:
    if server := tracking_server():
        database = named_database()
        return Mirror(server, folder, sweep, database.with_name("mlartifacts") if database else None)
    artifacts = folder.path / "mlartifacts"
    mirror = Mirror(database_uri(folder.path), folder, sweep, artifacts)
    # MLflow stores absolute places and has no call to change them. A copy would write into its original.
    with closing(sqlite3.connect(folder.path / "mlflow.db")) as connection, connection:
        place = [artifacts.as_uri()]
        connection.execute("UPDATE experiments SET artifact_location = ?", place)
        connection.execute("UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts'", place)
    return mirror
