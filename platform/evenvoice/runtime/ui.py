"""The MLflow UI for run folders, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

from evenvoice.errors import UserError
from evenvoice.progress import say
from evenvoice.results.folder import RunFolder
from evenvoice.runtime.mlflow.database import DATABASE, database_uri
from evenvoice.runtime.mlflow.mirror import Mirror
from evenvoice.runtime.mlflow.overview import list_link, trials_link
from evenvoice.runtime.mlflow.runs import LEVEL_TAG

HOST = "127.0.0.1"


def serve(paths: Sequence[str | Path], port: int = 5000) -> None:
    """Build one temporary database from the folders' files, and serve it until interrupted."""
    folders = [RunFolder(Path(path).expanduser().resolve()) for path in paths]
    folders += [fold for folder in folders for fold in folder.folds()]
    sweeps = {folder: folder.read_sweep() for folder in folders}
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {error.strerror}. Give another with --port."
        ) from error
    with tempfile.TemporaryDirectory(prefix="evenvoice-ui-") as scratch:
        uri, experiments = database_uri(Path(scratch, DATABASE)), dict[str, str]()
        for folder, sweep in sweeps.items():
            say(f"Loading {(name := _name(folder, folders))}: {len(sweep.trials)} trials")
            (mirror := Mirror(uri, folder, sweep, Path(scratch, "artifacts"), name=name)).conclude(sweep)
            experiments |= mirror.experiments
        say("Starting MLflow")
        command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri, "--workers", "1"]
        command += ["--host", HOST, "--port", str(port), "--uvicorn-opts", "--log-level warning"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        # The server starts processes of its own, and a group lets one signal end them all.
        server = subprocess.Popen(command, cwd=scratch, env=environment, start_new_session=True)
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                for kind, experiment in experiments.items():
                    parents = list_link(experiment, f"tags.{LEVEL_TAG} = 'sweep'")
                    print(f"Open http://{HOST}:{port}/{parents} for the {kind} sweeps")
                    trials = trials_link(experiment, kind)
                    print(f"  or http://{HOST}:{port}/{trials} to compare all their trials")
                print("Ctrl-C stops the server.", flush=True)
            if server.wait():
                raise UserError("The MLflow server stopped with the error above.")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _name(folder: RunFolder, folders: Sequence[RunFolder]) -> str:
    """The shortest end of its path that no other folder has. A fold's includes its cross-validation's."""
    top, others = folder.top().path, {one.top().path for one in folders} - {folder.top().path}
    parts = next(n for n in count(1) if all(other.parts[-n:] != top.parts[-n:] for other in others))
    return str(Path(*top.parts[-parts:], folder.path.relative_to(top)))


def _answers(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
