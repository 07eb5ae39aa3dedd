"""Real commands, with faults injected from outside the product, and one unbroken run to compare with."""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import safetensors.numpy

from processes import BIN, kill_tree, wait_until

SETTINGS = ["emotion.lambdas=[0.125,0.5,2]", "emotion.epochs=8", "emotion.precision=fp32"]
SETTINGS += ["encoder.precision=fp32", "ray.cpus=2", "ray.checkpoint_seconds=0"]
# These tests start a hundred workers. So none imports SpeechBrain, or compiles the paper's head for its node.
SETTINGS += ["encoder.speaker=frame-statistics", "emotion.head=pooled"]
AGENTS = "ray::DashboardAgent", "ray::RuntimeEnvAgent"


class Faults:
    """The test's end of injected/sitecustomize.py."""

    def __init__(self, folder):
        self._folder = folder
        self.environment = {
            "INJECTED_FAULTS": str(folder),
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(Path(__file__).parent / "injected"), os.environ.get("PYTHONPATH")])
            ),
        }
        self.reset()

    def reset(self):
        self.set()
        (self._folder / "events.jsonl").write_text("")

    def set(self, **faults):
        (self._folder / "next.json").write_text(json.dumps(faults))
        (self._folder / "next.json").replace(self._folder / "faults.json")

    def events(self, kind):
        lines = (self._folder / "events.jsonl").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def held(self):
        """The events of the live processes that stand still."""
        return [event for event in self.events("held") if is_alive(event["pid"])]

    def epochs_redone(self):
        counts = Counter(
            (model, event["epoch"]) for event in self.events("epoch") for model in event["models"]
        )
        return {which for which, count in counts.items() if count > 1}


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Command:
    """`evenvoice` in the background, in a process group of its own as in a terminal."""

    def __init__(self, arguments, environment, faults, prefix):
        self._faults, self._log = faults, tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.agents = []
        self.process = subprocess.Popen(
            list(map(str, [*prefix, BIN / "evenvoice", *arguments])),
            env=os.environ | faults.environment | environment,
            stdout=subprocess.DEVNULL,
            stderr=self._log,
            start_new_session=True,
        )

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()

    def wait_until(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    def wait_until_held(self, count=1):
        self.wait_until(lambda: len(self._faults.held()) >= count)
        return self._faults.held()

    def finish(self, exits=0):
        assert self.process.wait(600) == exits, self.log
        assert "Traceback" not in self.log
        return self.log

    def stop(self, send):
        """Call `send` with the process id, and see that what the command started ends too.

        After kill -9, Ray's two agents try for a minute to report it. They are left in `agents`.
        """
        started = psutil.Process(self.process.pid).children(recursive=True)
        for one in started:
            with suppress(psutil.NoSuchProcess):
                self.agents += [one] if "".join(one.cmdline()).startswith(AGENTS) else []
        send(self.process.pid)
        self.process.wait(120)
        wait_until(lambda: not any(is_alive(one.pid) for one in started if one not in self.agents), 50)


class Job:
    """A small sweep, with a run folder and a store."""

    def __init__(self, folder, settings, faults):
        self.out, self.store, self._settings, self._faults = (
            folder / "out",
            folder / "store",
            settings,
            faults,
        )
        self.manifest = Path(settings[0].removeprefix("data.manifest="))
        self.environment, self.prefix, self.commands = {}, (), []

    def arguments(self, *overrides):
        return ["demo", "--out", self.out, *self._settings, f"store.path={self.store}", *overrides]

    def start(self, *overrides):
        return self._start("run", *self.arguments(*overrides))

    def start_extraction(self, *overrides):
        encoders = [setting for setting in self._settings if setting.startswith(("encoder.", "ray."))]
        return self._start("extract", self.manifest, "--out", self.store, *encoders, *overrides)

    def _start(self, *arguments):
        self.commands.append(Command(arguments, self.environment, self._faults, self.prefix))
        return self.commands[-1]

    def with_features_of(self, other):
        shutil.copytree(other.store, self.store)
        return self

    def smallest_clip(self):
        """It is in the last shard."""
        paths = (self.manifest.parent / path for path in pd.read_csv(self.manifest)["path"])
        return str(min(paths, key=lambda path: path.stat().st_size))

    def trials(self):
        table = pd.read_csv(self.out / "trials.csv", index_col="trial").sort_index()
        return table.drop(columns=table.filter(like="speed/"))

    def mlflow_statuses(self):
        """Not through MLflow's client, which would make the database at the same time as the job."""
        uri = f"file:{self.out}/mlflow.db?mode=ro"
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True)) as database:
            return [
                status for (status,) in database.execute("SELECT status FROM runs WHERE deleted_time IS NULL")
            ]
        return []

    def is_live_in_mlflow(self):
        """Whether both parents and a trial are running there."""
        return self.mlflow_statuses().count("RUNNING") > 2

    def was_interrupted_in_mlflow(self):
        statuses = self.mlflow_statuses()
        return statuses.count("KILLED") > 2 and "RUNNING" not in statuses

    def assert_same_as(self, other):
        """To the last bit, but for the timings."""
        pd.testing.assert_frame_equal(self.trials(), other.trials(), check_exact=True)
        for path in other.out.glob("trials/*/*.safetensors"):
            ours, theirs = map(safetensors.numpy.load_file, (self.out / path.relative_to(other.out), path))
            assert {name: one.tobytes() for name, one in ours.items()} == {
                name: one.tobytes() for name, one in theirs.items()
            }
        assert not [*self.out.rglob("*.draft"), *self.out.glob(".packs")]

    def assert_close_to(self, other, trials):
        """Other packs round differently."""
        ours, theirs = (job.trials().loc[trials].select_dtypes("number") for job in (self, other))
        pd.testing.assert_frame_equal(ours[theirs.columns], theirs, atol=1e-4, check_dtype=False)


@pytest.fixture(scope="session")
def injected(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="session")
def unbroken(small_sweep, injected, tmp_path_factory):
    """On this machine alone."""
    injected.reset()
    job = Job(tmp_path_factory.mktemp("unbroken"), [*small_sweep, *SETTINGS], injected)
    job.start().finish()
    return job


@pytest.fixture
def faults(injected):
    injected.reset()
    return injected


@pytest.fixture
def new_job(small_sweep, faults):
    jobs = []

    def make(folder):
        jobs.append(Job(folder, [*small_sweep, *SETTINGS], faults))
        return jobs[-1]

    yield make
    for command in (command for job in jobs for command in job.commands):
        kill_tree(command.process)
        for agent in command.agents:
            with suppress(psutil.NoSuchProcess):
                agent.kill()


@pytest.fixture
def job(new_job, tmp_path):
    return new_job(tmp_path)


@pytest.fixture(scope="session")
def mount_namespaces(require):
    allowed = shutil.which("unshare") and subprocess.run(["unshare", "-m", "true"]).returncode == 0
    require(allowed, "the right to make a mount namespace")
