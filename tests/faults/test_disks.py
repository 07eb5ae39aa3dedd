"""Full disks and damaged files."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from processes import kill_tree

pytestmark = pytest.mark.slow


@pytest.fixture
def small_disk(job, tmp_path, mount_namespaces):
    """The job sees a disk of 64 MB at `tmp_path`. Yields the path by which the test reaches that disk."""
    mount = 'mount -t tmpfs -o size=64m none "$1" && echo && exec sleep infinity'
    holder = subprocess.Popen(["unshare", "-m", "sh", "-c", mount, "sh", tmp_path], stdout=subprocess.PIPE)
    assert holder.stdout.readline()
    job.prefix = ["nsenter", "-m", "-t", holder.pid]
    yield Path(f"/proc/{holder.pid}/root{tmp_path}")
    kill_tree(holder)


def test_a_full_disk_gives_a_clear_error_and_the_job_resumes(unbroken, job, faults, small_disk):
    for hold, place in ({"hold_clip": job.smallest_clip()}, job.store), ({"hold_epoch": 5}, job.out):
        faults.reset()  # A worker of the last command may take a moment to end, and would seem held.
        faults.set(**hold)
        (command := job.start()).wait_until_held()
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(64 << 20))
        faults.set()
        assert f"The disk is full, so {place}/" in command.finish(exits=2).splitlines()[-1]
        (small_disk / "filler").unlink()
    job.start().finish()
    job.out = small_disk / "out"
    job.assert_same_as(unbroken)


def test_damaged_shards_and_trials_are_made_again(unbroken, job, faults):
    shutil.copytree(unbroken.out, job.with_features_of(unbroken).out)
    trials = job.trials()
    flipped = [
        min(job.store.glob("v1/statistics-*/*.arrow")),
        job.out / "trials" / trials.index[trials["variant"] == "baseline"][0] / "predictions.safetensors",
    ]
    for path in flipped:
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0x40
        path.write_bytes(content)
    cut = job.out / "trials" / trials.index[trials["method"] == "obae"][0] / "model.safetensors"
    cut.write_bytes(cut.read_bytes()[:-10])

    log = job.start().finish()
    assert f"{flipped[0]} is damaged" in log
    assert "Training trials: 2 of 2" in log
    assert len(faults.events("shard")) == 1
    job.assert_same_as(unbroken)
    assert job.mlflow_statuses() == unbroken.mlflow_statuses()
