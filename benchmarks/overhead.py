"""What Ray and MLflow cost in a sweep of the paper's head, and what a second core gives.

    python benchmarks/overhead.py {bare,cores} KEY=VALUE...

The settings name the corpus, its encoder and a store that holds its features. Both modes time the whole
31-trial command, and then the same command with everything cached. `bare` compares 20 epochs with the same
pipeline on a plain process pool without MLflow. `cores` compares 10 epochs with the command on one core.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from unittest import mock

SWEEP = ["emotion.learning_rate=0.001", "codes=none"]
EPOCHS = {"bare": 20, "cores": 10}


def timed(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def train_pack(data, folder, pack):
    from evenvoice.sweep.pack_trainer import PackTrainer

    PackTrainer(data, None, folder, "", "cpu").train(pack, lambda epoch: None)


def run_bare(out, overrides):
    from evenvoice import pipeline
    from evenvoice.runtime import KEEP_FREED_MEMORY
    from evenvoice.sweep.packing import balance

    def train(self, plan, folder, commit, listener):
        cores = len(os.sched_getaffinity(0))
        packs = [{one: plan.trials[one] for one in pack} for pack in balance(plan.emotion_packs, cores)]
        # As Ray does for its workers.
        with (
            mock.patch.dict(os.environ, KEEP_FREED_MEMORY, OMP_NUM_THREADS="1"),
            multiprocessing.get_context("spawn").Pool(cores) as pool,
        ):
            pool.starmap(train_pack, [(plan.emotion, folder, pack) for pack in packs], chunksize=1)
        return {}

    pipeline.Executor.train, pipeline.BackgroundMirror = train, lambda *_: nullcontext(mock.Mock())
    pipeline.run("paper", out, overrides)


def main(mode, overrides):
    command = [
        sys.executable,
        "-c",
        "from evenvoice.cli import main; main()",
        "run",
        "paper",
        *overrides,
        "--out",
    ]
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        whole = timed(*command, first)
        print(f"the command: {whole:.1f} s; again, fully cached: {timed(*command, first):.1f} s", flush=True)
        if mode == "bare":
            bare = timed(sys.executable, __file__, "run-bare", second, *overrides)
            print(f"without Ray and MLflow: {bare:.1f} s, so they take {1 - bare / whole:.1%}")
        else:
            alone = timed("taskset", "-c", "0", *command, second, "ray.cpus=1")
            print(f"on one core: {alone:.1f} s, so {os.cpu_count()} cores give {alone / whole:.2f}×")


if __name__ == "__main__":
    if sys.argv[1] == "run-bare":
        run_bare(sys.argv[2], sys.argv[3:])
    else:
        main(sys.argv[1], [*SWEEP, f"emotion.epochs={EPOCHS[sys.argv[1]]}", *sys.argv[2:]])
