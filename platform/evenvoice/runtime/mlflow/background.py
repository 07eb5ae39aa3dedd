"""Keeps MLflow up to date while a sweep runs."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Self

from evenvoice.results.folder import RunFolder, Sweep, Trial
from evenvoice.runtime.mlflow.database import (
    DATABASE,
    database_uri,
    named_database,
    prepare_database,
    tracking_server,
)
from evenvoice.runtime.mlflow.experiments import ExperimentChoice
from evenvoice.runtime.mlflow.mirror import Mirror
from evenvoice.runtime.mlflow.news import News
from evenvoice.runtime.mlflow.relocation import relocate_artifacts

log = logging.getLogger(__name__)

_SECONDS_BEFORE_RETRY = 60
# One fold's mirror may still be at work when the next fold's starts, and both would make the experiments.
_ONE_WRITER = threading.Lock()


class BackgroundMirror:
    """Writes to MLflow on a thread of its own, so that training never waits for it, nor fails with it.

    Only the end of the `with` block waits.
    """

    def __init__(self, folder: RunFolder, sweep: Sweep) -> None:
        self._open = partial(_open, folder, sweep)
        self._mirror: Mirror | None = None
        self._retry_at = 0.0
        self._news, self._conclusions = News(), deque[Sweep]()
        self._is_over = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._keep_up)
        self.listener = self._news.listener
        self.log_trials(sweep.trials)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, interruption: type[BaseException] | None, *_: object) -> None:
        if interruption and not issubclass(interruption, Exception):
            self._conclusions.clear()  # Ctrl-C should not wait for uploads.
        self._is_over = True
        self._news.wake()
        self._thread.join()
        if self._error:
            log.warning(
                "MLflow is not up to date: %s\nThe results are safe in the run folder. "
                "The same command logs what is missing, and trains nothing again.",
                str(self._error)[:500],
            )

    def log_trials(self, trials: list[Trial]) -> None:
        self.listener.on_end(trials)

    def conclude(self, sweep: Sweep) -> None:
        self._conclusions.append(sweep)
        self._news.wake()

    def _keep_up(self) -> None:
        while not self._is_over or self._conclusions:
            with suppress(IndexError):
                self._conclude(self._conclusions.popleft())
                continue
            if time.monotonic() > self._retry_at:
                # What fails here is tried again later, and at the latest by the conclusion.
                with suppress(Exception):
                    self._log_news()
            self._news.wait()
        # A sweep that was not concluded has been interrupted.
        if self._mirror:
            with suppress(Exception):
                self._mirror.abandon()

    def _log_news(self) -> None:
        with self._opened() as mirror:
            while not (self._is_over or self._conclusions) and (state := self._news.take()):
                try:
                    mirror.log_state(state)
                except Exception:
                    self._news.put_back(state)
                    raise

    def _conclude(self, sweep: Sweep) -> None:
        try:
            with self._opened() as mirror:
                mirror.conclude(sweep, iter(self._news.take, None))
        except Exception as error:
            self._error = error
        # Opening the mirror again could mark the sweep as running.
        self._retry_at = math.inf

    @contextmanager
    def _opened(self) -> Iterator[Mirror]:
        try:
            with _ONE_WRITER:
                self._mirror = self._mirror or self._open()
                yield self._mirror
        except Exception:
            # A call that failed here may have worked there, so the next one asks what the server has.
            self._mirror, self._retry_at = None, time.monotonic() + _SECONDS_BEFORE_RETRY
            raise


def _open(folder: RunFolder, sweep: Sweep) -> Mirror:
    # Tune imports MLflow on the main thread meanwhile. Starting from a submodule here could deadlock with it.
    import_module("mlflow")
    choice = ExperimentChoice.from_environment()
    if server := tracking_server():
        if database := named_database():
            prepare_database(database)
        return Mirror(
            server, folder, sweep, database.with_name("mlartifacts") if database else None, choice=choice
        )
    home = folder.top().path
    database, artifacts = home / DATABASE, home / "mlartifacts"
    prepare_database(database)
    mirror = Mirror(database_uri(database), folder, sweep, artifacts, is_shared=False, choice=choice)
    if not mirror.keeps_files_in(artifacts):
        relocate_artifacts(database, artifacts)
    return mirror
