"""The driver is killed or interrupted, and the same command goes on."""

import os
import re
import signal
from contextlib import suppress

import psutil
import pytest

from processes import assert_mlflow_mirrors

pytestmark = pytest.mark.slow


def kill(pid):
    os.kill(pid, signal.SIGKILL)


def assert_gone(processes, seconds=90):
    assert not psutil.wait_procs(processes, seconds)[1]


def test_a_driver_killed_in_each_stage_gives_the_results_of_an_unbroken_run(unbroken, job, faults):
    faults.set(hold_clip=job.smallest_clip())
    command = job.start()
    command.wait_until(lambda: faults.held() and len(faults.events("shard")) == 3)
    command.stop(kill)

    faults.set(hold_epoch=5, hold_migration=True)
    (command := job.start()).wait_until_held(3)
    command.stop(kill)

    faults.set(hold_file="trials.csv")
    (command := job.start()).wait_until_held()
    command.stop(kill)
    assert list(job.out.glob(".trials.csv.*.draft"))

    faults.set()
    assert "Training" not in job.start().finish()
    job.assert_same_as(unbroken)
    assert_mlflow_mirrors(job.out)
    assert sum(event["clips"] for event in faults.events("shard")) == 96
    assert not faults.epochs_redone()
    assert_gone(job.commands[0].agents)


def terminate_every_process(pid):
    """As Slurm does. The driver gets it twice, as under `timeout`."""
    driver = psutil.Process(pid)
    for process in [driver, *driver.children(recursive=True), driver]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()


@pytest.mark.parametrize("stage", ["extraction", "training"])
def test_sigterm_to_every_process_ends_the_run_cleanly(stage, job, faults):
    faults.set(hold_clip=job.smallest_clip()) if stage == "extraction" else faults.set(hold_epoch=1)
    (command := job.start()).wait_until_held()
    if stage == "training":
        command.wait_until(job.is_live_in_mlflow)
    command.stop(terminate_every_process)
    assert not re.search("GCS|raylet|core_worker", command.finish(exits=130))
    assert_gone(command.agents, seconds=20)
    assert job.was_interrupted_in_mlflow() if stage == "training" else not job.mlflow_statuses()


def test_ctrl_c_then_other_workers_a_wider_grid_and_a_damaged_checkpoint(unbroken, job, faults):
    faults.set(hold_epoch=5)
    (command := job.with_features_of(unbroken).start()).wait_until_held(2)
    command.wait_until(job.is_live_in_mlflow)
    command.stop(lambda pid: os.killpg(pid, signal.SIGINT))
    command.finish(exits=130)
    assert_gone(command.agents, seconds=20)
    assert job.was_interrupted_in_mlflow()

    damaged, _ = job.out.glob(".packs/*.safetensors")
    damaged.write_bytes(damaged.read_bytes()[:-100])
    faults.set()
    job.start("ray.cpus=1", "emotion.lambdas=[0.125,0.25,0.5,2]").finish()
    assert len(job.trials()) == len(unbroken.trials()) + 2
    job.assert_close_to(unbroken, unbroken.trials().index)
    assert_mlflow_mirrors(job.out)
    # The three models of the damaged checkpoint, and no others.
    assert len(faults.epochs_redone()) == 3 * 5
