"""A large index on a Ray cluster of a head and two one-core nodes, all on this machine's loopback.

    python benchmarks/search_cluster.py [--speakers 30000000] [--bits 256] [--work DIR]

It builds the easy simulated gallery with the command, searches it, loses a node, searches again, and then
compares the cost of an update with that in an index of 100,000. Times are CPU time over all processes.
Memory is the highest resident size of any one process. The gallery takes 260 bytes a speaker on disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from evenvoice import speaker_index
from evenvoice.speaker_index import SpeakerIndex
from evenvoice.store.embeddings import Embeddings, write_embeddings
from search_galleries import REAL, Simulation, simulate

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from processes import kill_tree
from ray_cluster import ray_cluster

SMALL, UPDATES = 100_000, 40


@contextmanager
def measured(step: str) -> Iterator[None]:
    """Prints the CPU time of this process and all below it, and the largest of them."""
    seconds: dict[int, list[float]] = {}
    peaks: dict[str, int] = {}
    over = threading.Event()

    def look(is_first: bool = False) -> None:
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            with suppress(psutil.Error, OSError, IndexError):
                spent = sum(process.cpu_times()[:2])
                seconds.setdefault(process.pid, [spent * is_first, 0])[1] = spent
                peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                name = "the benchmark" if process.pid == os.getpid() else process.name()
                peaks[name] = max(peaks.get(name, 0), 1024 * int(peak))

    def watch() -> None:
        while not over.wait(2):
            look()

    look(is_first=True)
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
    look()
    largest = ", ".join(f"{name} {peaks[name] / 1e9:.2f} GB" for name in sorted(peaks, key=peaks.get)[:-5:-1])
    print(f"{step}: {sum(end - start for start, end in seconds.values()):.1f} CPU s; {largest}", flush=True)


def build(simulation: Simulation, folder: Path, bits: int, *options: str) -> Path:
    if not (folder / "index/index.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        simulation.write(gallery := folder / "gallery.npz")
        write_embeddings(simulation.training(), train := folder / "train.npz")
        command = [sys.executable, "-c", "from evenvoice.cli import main; main()", "index", "build"]
        command += [folder / "index", gallery, "--train", train, "--bits", str(bits), *options]
        with measured(f"Building {simulation.size}"):
            subprocess.run(command, check=True)
        gallery.unlink()
    return folder / "index"


def search(folder: Path, simulation: Simulation, lose_a_node: Callable[[], None]) -> None:
    (queries, speakers), index = simulation.queries(256), SpeakerIndex.open(folder, ray=True)
    print(f"{sum(path.stat().st_size for path in folder.iterdir()) / len(index):.1f} bytes a speaker")
    with measured("Starting the actors, and loading the shards"):
        index.search(queries[:1], 1, mode="scan"), index.search(queries[:1], 1, mode="probe")
    hits = {}
    for mode in "scan", "probe":
        with measured(f"{mode} of {len(queries)} queries"):
            hits[mode] = index.search(queries, 5, mode=mode)
        print(f"top-1 {(index.names(hits[mode].rows[:, 0]) == speakers.astype(str)).mean():.3f}")
    lose_a_node()
    with measured("A scan after a node is lost"):
        np.testing.assert_equal(index.search(queries, 5, mode="scan"), hits["scan"])
    with measured("The same scan without Ray"):
        np.testing.assert_equal(
            SpeakerIndex.open(folder, ray=False).search(queries, 5, mode="scan"), hits["scan"]
        )
    print("All three scans gave the same hits and scores.")


def compare_updates(folders: list[Path], simulation: Simulation) -> None:
    """The indexes take turns, so that other load on the machine meets both alike."""
    costs = np.zeros((UPDATES, len(folders), 2, 2))
    for turn, vector in enumerate(simulation.queries(UPDATES)[0]):
        clip = Embeddings(np.array(["clip"]), vector[None], np.array([f"new{turn}"]))
        for place, folder in enumerate(folders):
            updates = (
                partial(speaker_index.add, folder, clip),
                partial(speaker_index.remove, folder, f"new{turn}"),
            )
            for kind, update in enumerate(updates):
                start = np.array([time.process_time(), time.perf_counter()])
                update()
                costs[turn, place, kind] = [time.process_time(), time.perf_counter()] - start
    for folder, (adding, removing) in zip(folders, 1000 * np.median(costs, axis=0), strict=True):
        print(f"{folder.parent.name}: ms (CPU, wall) to add {adding.round(1)}, remove {removing.round(1)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speakers", type=int, default=30_000_000)
    parser.add_argument("--bits", type=int, default=256)
    parser.add_argument("--work", type=Path, help="indexes are kept here, and built only once")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    simulation = simulate("easy", arguments.speakers)
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).absolute()
        small = build(simulate("easy", SMALL), work / f"{SMALL}-{arguments.bits}", arguments.bits)
        with ray_cluster(REAL.parents[2], "--num-cpus=0") as cluster:
            nodes = [cluster.add_node(), cluster.add_node()]
            os.environ.update(cluster.driver_environment)
            large = build(simulation, work / f"{simulation.size}-{arguments.bits}", arguments.bits, "--ray")
            search(large, simulation, partial(kill_tree, nodes[0]))
        compare_updates([small, large], simulation)


if __name__ == "__main__":
    main()
