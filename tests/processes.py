"""Commands and servers for the tests that use real processes. All stay on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

BIN = Path(sys.executable).parent
# Each is given once, and lies below the system's own range, so none is taken before its server starts.
_PORTS = iter(range(20_000 + os.getpid() % 20 * 500, 32_000))


def evenvoice(*arguments, exits=0, prefix=(), **environment):
    """The command's output, with standard error first."""
    command = [*prefix, BIN / "evenvoice", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=900)
    assert done.returncode == exits, done.stderr
    return done.stderr + done.stdout


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(condition, seconds=180):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "what the test waits for did not happen"
        time.sleep(0.1)
    return value


def kill_tree(process):
    """End a `Popen` and all that it started, without warning, as when a machine is taken away."""
    if process.poll() is None:
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


@contextmanager
def serving(command, url, seconds_to_stop=15, **environment):
    """Start a server, wait until `url` answers, and at the end stop it and whatever it started."""
    server = subprocess.Popen(list(map(str, command)), env=os.environ | environment)
    try:
        deadline = time.monotonic() + 180
        while not _answers(url):
            assert server.poll() is None and time.monotonic() < deadline, f"{url} did not come up"
            time.sleep(0.5)
        yield psutil.Process(server.pid)
    finally:
        with suppress(psutil.NoSuchProcess):
            started = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
            server.send_signal(signal.SIGTERM)
            for survivor in psutil.wait_procs(started, timeout=seconds_to_stop)[1]:
                with suppress(psutil.NoSuchProcess):
                    survivor.kill()


def _answers(url):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError as error:
        # Asking for a token is an answer.
        return isinstance(error, urllib.error.HTTPError) and error.code in (401, 403)
    return True


@contextmanager
def mlflow_server(folder, port):
    command = [BIN / "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", folder]
    command += ["--uvicorn-opts", "--log-level warning"]
    quiet = {"MLFLOW_MODEL_CATALOG_URI": "", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with serving(command, f"http://127.0.0.1:{port}/health", **quiet) as server:
        yield [server, *server.children(recursive=True)]


def mlflow_runs(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    return client, client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()]
    )


def assert_mlflow_mirrors(folder, uri=None, name=None):
    """Each row of trials.csv is one child run with the same keys and values, under its kind's parent."""
    client, runs = mlflow_runs(uri or f"sqlite:///{folder}/mlflow.db")
    runs = [run for run in runs if run.data.tags["sweep"] == (name or folder.name)]
    trials = pd.read_csv(folder / "trials.csv", dtype=str, index_col="trial")
    by_trial = {run.data.tags["trial"]: run for run in runs}
    assert len(runs) == len(by_trial) == len(trials) + trials["kind"].nunique()
    for key, row in trials.iterrows():
        run, parent = by_trial[key], by_trial[row["kind"]]
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert client.get_experiment(run.info.experiment_id).name == f"evenvoice-{row['kind']}"
        assert run.info.status == {"stopped": "KILLED"}.get(row["status"], row["status"].upper())
        assert (run.data.tags["status"], run.data.tags["selected"]) == (
            row["status"],
            row["selected"].lower(),
        )
        assert run.data.tags["data_fingerprint"] == parent.data.tags["data_fingerprint"]
        for column, value in row.drop(["kind", "status", "selected"]).dropna().items():
            assert run.data.params.get(column) == value or run.data.metrics[column] == pytest.approx(
                float(value)
            )
    return client, by_trial
