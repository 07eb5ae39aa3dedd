"""A head with no cores for work, and worker nodes that see only the volume among the job's folders."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pandas as pd
import pytest

from processes import assert_mlflow_mirrors, kill_tree, wait_until
from ray_cluster import ray_cluster

pytestmark = pytest.mark.slow

OUR_LINE = re.compile(
    r"(Extracting clips|Training trials): \d+ of|Joining Ray|Waiting for|Finding pseudo-|Speakers and"
)


@pytest.fixture(scope="module")
def head_only(tmp_path_factory):
    """A folder that the worker nodes do not see."""
    return tmp_path_factory.mktemp("head")


@pytest.fixture(scope="module")
def cluster(shared, injected, head_only, mount_namespaces):
    with ray_cluster(
        shared, "--num-cpus=0", RAY_health_check_period_ms="1000", **injected.environment
    ) as cluster:
        cluster.workers = {}

        def add_worker(**resources):
            node = cluster.add_node(hidden=[head_only], **resources)
            cluster.workers[node.home] = node

        cluster.add_worker = add_worker
        add_worker()
        add_worker()
        yield cluster


@pytest.fixture
def new_job(new_job, cluster, head_only):
    def make(folder):
        job = new_job(folder)
        job.environment = cluster.driver_environment | {"TMPDIR": str(head_only)}
        return job

    return make


def test_a_job_stopped_and_submitted_again_equals_a_run_on_one_machine(unbroken, cluster, job, faults):
    faults.set(hold_epoch=5)
    cluster.submit("jobs/run.py", *job.arguments(), options=["--submission-id=stopped", "--no-wait"])
    wait_until(lambda: len(faults.held()) == 2 and job.is_live_in_mlflow())
    assert {event["home"] for event in faults.held()} == set(cluster.workers)
    cluster.job("stop", "stopped")
    wait_until(lambda: not faults.held(), 60)
    assert job.was_interrupted_in_mlflow()
    lines = cluster.job("logs", "stopped").stdout.partition("Running entrypoint")[2].splitlines()[1:]
    assert len(lines) > 2
    assert [line for line in lines if line and not OUR_LINE.match(line)] == []

    faults.set()
    resumed = cluster.submit("jobs/run.py", *job.arguments())
    assert resumed.returncode == 0, resumed.stdout
    job.assert_same_as(unbroken)
    assert_mlflow_mirrors(job.out)
    assert not faults.epochs_redone()


def test_a_shipped_search_runs_as_a_job_on_both_worker_nodes(unbroken, cluster, job, faults):
    smaller = ["emotion.variants=[baseline, fair_speaker]", "emotion.lambdas={loguniform: [0.05, 8]}"]
    smaller += ["emotion.min_epoch_steps=1", "search.samples=8", "seeds=[0, 1]", "codes=none"]
    _, *arguments = job.with_features_of(unbroken).arguments(*smaller)
    faults.set(hold_epoch=0)
    options = ["--submission-id=search", "--no-wait"]
    cluster.submit("jobs/run.py", "fair_search", *arguments, options=options)
    wait_until(lambda: {event["home"] for event in faults.held()} == set(cluster.workers))
    faults.set()
    log = cluster.job("logs", "--follow", "search").stdout
    assert "succeeded" in log and "The settings that won" in log, log

    trials = job.trials()
    assert set(trials["status"]) == {"finished", "stopped"}
    assert trials.query("seed == 0").groupby("variant").size().tolist() == [8, 80]
    assert trials.query("selected")["status"].tolist() == ["finished"] * 4
    assert_mlflow_mirrors(job.out)


IN_A_NOTEBOOK = """
import sys, time, ray
from evenvoice import pipeline

ray.init()
try:
    pipeline.run(sys.argv[1], sys.argv[3], sys.argv[4:])
except KeyboardInterrupt as error:
    sys.last_value = error
while ray.available_resources().get("CPU") != 2:
    time.sleep(0.2)
"""


def test_an_interrupted_call_frees_the_workers_of_the_callers_own_ray(unbroken, job, faults):
    faults.set(hold_epoch=1)
    command = [sys.executable, "-c", IN_A_NOTEBOOK, *job.with_features_of(unbroken).arguments()]
    caller = subprocess.Popen(command, env=os.environ | job.environment)
    try:
        wait_until(lambda: len(faults.held()) == 2)
        caller.send_signal(signal.SIGINT)
        assert caller.wait(60) == 0
    finally:
        kill_tree(caller)


def test_two_jobs_share_a_store_but_not_a_run_folder(unbroken, new_job, faults, tmp_path):
    first, second = new_job(tmp_path / "first"), new_job(tmp_path / "second")
    second.store = first.store
    faults.set(hold_clip=first.smallest_clip())
    commands = [job.start("ray.cpus=1") for job in (first, second)]
    commands[0].wait_until_held(2)
    assert f"Another job is using {first.out}" in first.start().finish(exits=2)
    faults.set()
    for job, command in zip((first, second), commands, strict=True):
        command.finish()
        job.assert_close_to(unbroken, unbroken.trials().index)


def test_a_path_that_workers_cannot_see_is_a_clear_error(unbroken, new_job, head_only, tmp_path):
    def refusal(command):
        message = command.finish(exits=2).splitlines()[-1]
        assert "volume that all nodes share" in message
        return message

    job = new_job(tmp_path / "out").with_features_of(unbroken)
    job.out = head_only / "out"
    assert f"{job.out} (--out)" in refusal(job.start())

    job = new_job(tmp_path / "audio")
    job.manifest = shutil.copytree(job.manifest.parent, head_only / "audio") / job.manifest.name
    assert f"cannot read {head_only}/audio" in refusal(job.start_extraction("encoder.speaker=none"))

    job = new_job(head_only)
    assert f"{job.store} (store.path)" in refusal(job.start_extraction("encoder.speaker=none"))


def test_a_request_that_the_cluster_can_never_meet_is_refused(job):
    assert "ray.gpus is 1, but Ray has or can add only 0" in job.start("ray.gpus=1").finish(exits=2)
    assert "ray.cpus is 3, but Ray has or can add only 2" in job.start("ray.cpus=3").finish(exits=2)


def test_a_node_without_evenvoice_is_named(cluster, job):
    node = cluster.add_node(WITHOUT_EVENVOICE="1")
    try:
        assert f"not installed on the Ray node {socket.gethostname()}" in job.start().finish(exits=2)
    finally:
        cluster.remove_node(node)


def test_the_job_outlives_its_workers_and_their_nodes(unbroken, cluster, job, faults):
    def preempt(home, **next_hold):
        kill_tree(cluster.workers.pop(home))
        faults.set(**next_hold)

    faults.set(hold_clip=job.smallest_clip())
    (command := job.start()).wait_until_held()
    for home in list(cluster.workers):
        preempt(home, hold_epoch=3)
    command.wait_until(lambda: "Waiting for a node with a CPU" in command.log)
    cluster.add_worker()
    command.wait_until_held()
    cluster.add_worker()

    # More deaths at one point than a pack that crashed by itself would be allowed.
    command.wait_until_held(2)
    steady = faults.held()[0]["home"]
    for _ in range(3):
        (home,) = {event["home"] for event in command.wait_until_held(2)} - {steady}
        preempt(home, hold_epoch=3)
        cluster.add_worker()
    os.kill(killed := command.wait_until_held(2)[0]["pid"], signal.SIGKILL)
    command.wait_until(lambda: len({event["pid"] for event in faults.held()} - {killed}) == 2)
    preempt(steady)
    command.finish()
    cluster.add_worker()
    assert not (job.out / "skipped.csv").exists()
    job.assert_same_as(unbroken)
    assert_mlflow_mirrors(job.out)
    assert not faults.epochs_redone()


def test_work_goes_to_the_gpu_node_and_packs_share_its_gpu(unbroken, cluster, job, faults):
    others = set(cluster.workers)
    cluster.add_worker(cpus=2, gpus=1)
    (gpu_node,) = set(cluster.workers) - others
    try:
        job.with_features_of(unbroken)
        assert "PyTorch finds no CUDA there" in job.start().finish(exits=2)

        faults.reset()
        faults.set(pretend_cuda=True, hold_epoch=1)
        (command := job.start()).wait_until_held(2)
        faults.set(pretend_cuda=True)
        command.finish()
    finally:
        kill_tree(cluster.workers.pop(gpu_node))
    assert {(event["home"], event["gpu_share"]) for event in faults.events("device")} == {(gpu_node, 0.5)}
    assert pd.unique(job.trials()["status"]) == ["finished"]
