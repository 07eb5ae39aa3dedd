"""The index against the paper's loop, FAISS and usearch, on simulated galleries, on one thread.

    python benchmarks/search.py paper                        # 1,251 speakers at 32 bits
    python benchmarks/search.py million [--gallery hard]     # top-1 against latency, at 256 bits

Times are CPU time a query, for top-1, and include turning the query into a code or tables. Every query
counts. Rivals get the index's preprocessing. With --work DIR, indexes are kept there and built only once.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from evenvoice import speaker_index
from evenvoice.codes.speed_test import nearest_by_loop
from evenvoice.index.search import EFFORT
from evenvoice.speaker_index import SpeakerIndex
from evenvoice.store.tables import write_csv
from search_galleries import REAL, Simulation, simulate, timed
from search_rivals import BITS, RIVALS, Rival, Search

SINGLE_QUERIES = 300
DEFAULT = f"probe, effort {EFFORT}"


def built(simulation: Simulation, folder: Path, bits: int) -> tuple[SpeakerIndex, dict[str, float]]:
    record = folder / "build.json"
    if not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        simulation.write(gallery := folder / "gallery.npz")
        training, start = simulation.training(), time.process_time()
        speaker_index.build(folder / "index", gallery, training, bits=bits, overwrite=True, ray=False)
        record.write_text(json.dumps({"seconds": time.process_time() - start}))
        gallery.unlink()
    return SpeakerIndex.open(folder / "index", ray=False), json.loads(record.read_text())


def our_searches(index: SpeakerIndex, efforts: list[float]) -> Iterator[tuple[str, Search]]:
    def search(queries: np.ndarray, **options: object) -> np.ndarray:
        return index.search(queries, 1, **options).rows[:, 0]

    for mode in "scan", "tree":
        yield mode, partial(search, mode=mode)
    for effort in efforts:
        yield f"probe, effort {effort}", partial(search, mode="probe", effort=effort)


def measure(search: Search, queries: np.ndarray, is_right: Callable[[np.ndarray], np.ndarray]) -> dict:
    search(queries[:50])
    found, seconds = timed(lambda: search(queries))
    if seconds < 0.5:
        seconds = timed(lambda: search(queries), repeats=3)[1]
    # Single queries are timed on the first few, since an exhaustive search takes milliseconds for each.
    singles = queries[: len(queries) if seconds < 0.5 else SINGLE_QUERIES]
    single = timed(lambda: np.concatenate([search(query[None]) for query in singles]))[1]
    return {
        "top1": is_right(found).mean(),
        "answered": (found >= 0).mean(),
        "batch_us": seconds / len(queries) * 1e6,
        "single_us": single / len(singles) * 1e6,
    }


def our_rows(
    index: SpeakerIndex, cost: dict, task: tuple[np.ndarray, np.ndarray], efforts: list[float]
) -> list:
    gallery, (queries, speakers) = index.contents.gallery, task
    size = sum(part.file.path.stat().st_size for part in gallery.shards + gallery.directory) / len(index)
    return [
        {"index": "evenvoice", "setting": name, "bytes": size, "build_s": cost["seconds"]}
        | measure(search, queries, lambda rows: index.names(rows) == speakers.astype(str))
        for name, search in our_searches(index, efforts)
    ]


def paper(arguments: argparse.Namespace, work: Path) -> pd.DataFrame:
    simulation = simulate(arguments.gallery, 1251, arguments.embeddings)
    index, cost = built(simulation, work / f"{arguments.gallery}-1251", 32)
    queries, speakers = task = simulation.queries(arguments.queries)
    table = pd.DataFrame(our_rows(index, cost, task, [EFFORT]))
    # The paper's dense baseline keeps 32 floats, where the index keeps 32 bits.
    axes = np.linalg.eigh(np.cov(simulation.training().vectors.T)).eigenvectors[:, -32:]
    entries, sample = next(simulation.entries()) @ axes, queries[:100] @ axes
    loop = timed(lambda: np.array([nearest_by_loop(query, entries, False) for query in sample]), 2)[1]
    loop_us, scan = loop / len(sample) * 1e6, table.iloc[0]
    found = (queries @ axes @ (entries / np.linalg.norm(entries, axis=1, keepdims=True)).T).argmax(axis=1)
    print(
        f"One SciPy call a candidate on 32 floats: {loop_us:.0f} µs (first {len(sample)} queries),", end=" "
    )
    print(f"top-1 {(found == speakers).mean():.3f}")
    print(f"The scan: {loop_us / scan.batch_us:.0f}× in batches, {loop_us / scan.single_us:.0f}× singly")
    return table


def million(arguments: argparse.Namespace, work: Path) -> pd.DataFrame:
    simulation = simulate(arguments.gallery, arguments.speakers or 1_000_000, arguments.embeddings)
    folder = work / f"{arguments.gallery}-{simulation.size}"
    index, cost = built(simulation, folder, BITS)
    queries, speakers = task = simulation.queries(arguments.queries)
    rows = our_rows(index, cost, task, [0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, EFFORT])
    for name in arguments.rivals:
        rival = Rival.built(name, simulation, index.contents.gallery.whitener, folder)
        for setting, search in rival.searches():
            figures = measure(search, queries, lambda found: found == speakers)
            rows.append(
                {"index": name, "setting": setting, "bytes": rival.size, "build_s": rival.seconds} | figures
            )
            if figures["batch_us"] > 2 * rows[0]["batch_us"] or figures["top1"] >= rows[0]["top1"]:
                break
    table = pd.DataFrame(rows)
    compare(table)
    return table


def compare(table: pd.DataFrame) -> None:
    """Each side's least time at a top-1, read off its curves by interpolation."""
    ours, theirs = table[table["index"] == "evenvoice"], table[table["index"] != "evenvoice"]
    default = ours[ours["setting"] == DEFAULT].iloc[0]
    flats = theirs[theirs["index"] == "BFlat"]
    for flat in flats.itertuples():
        batch, single = flat.batch_us / default.batch_us, flat.single_us / default.single_us
        print(f"Default (top-1 {default.top1:.3f}) against IndexBinaryFlat ({flat.top1:.3f}):", end=" ")
        print(f"{batch:.1f}× in batches, {single:.1f}× singly")
    highest = min(ours["top1"].max(), theirs["top1"].max())
    for top1 in [*flats["top1"], 0.8 * ours["top1"].max(), *highest * np.array([0.9, 0.95, 0.98, 0.99, 1])]:
        for column in "batch_us", "single_us":
            own, (rival, name) = _least_time(ours, top1, column)[0], _least_time(theirs, top1, column)
            print(f"top-1 {top1:.3f} {column:9} {own:6.0f} against {rival:6.0f} ({name}): {rival / own:.1f}×")


def _least_time(table: pd.DataFrame, top1: float, column: str) -> tuple[float, str]:
    times = [(np.inf, "none")]
    for name, curve in table[table["setting"] != "tree"].groupby("index"):
        curve = curve.sort_values(column)
        curve = curve[curve["top1"] > curve["top1"].cummax().shift(fill_value=-1)]
        times.append((np.exp(np.interp(top1, curve["top1"], np.log(curve[column]), right=np.inf)), name))
    return min(times)


def draw(table: pd.DataFrame, title: str) -> Figure:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (column, calls) in zip(
        panels, {"batch_us": "in batches", "single_us": "singly"}.items(), strict=True
    ):
        for name, curve in table[table["setting"] != "tree"].groupby("index", sort=False):
            label = f"{name}: {curve['bytes'].iloc[0]:.0f} B, built in {curve['build_s'].iloc[0]:.0f} s"
            scans = curve["setting"] == "scan"
            (line,) = axes.semilogx(curve[~scans][column], curve[~scans]["top1"], ".-", label=label)
            axes.plot(curve[scans][column], curve[scans]["top1"], "s", color=line.get_color())
        axes.set(xlabel=f"µs a query, {calls}")
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="top-1")
    figure.suptitle(f"{title}. Squares are exhaustive scans.")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def main() -> None:
    parts = {"paper": paper, "million": million}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--gallery", choices=["easy", "hard"], default="easy")
    parser.add_argument("--speakers", type=int)
    parser.add_argument("--queries", type=int, default=2000)
    parser.add_argument("--rivals", nargs="+", default=RIVALS, help="see search_rivals.py")
    parser.add_argument("--embeddings", type=Path, default=REAL, help="the real ones that shape the gallery")
    parser.add_argument("--work", type=Path)
    parser.add_argument("--out", type=Path, help="a CSV file for the table")
    parser.add_argument("--figure", type=Path, help="an image of top-1 against latency")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        table = parts[arguments.part](arguments, arguments.work or Path(scratch))
    table = table.round({"bytes": 1, "build_s": 0, "top1": 4, "answered": 4, "batch_us": 1, "single_us": 1})
    print(table.to_string(index=False))
    if arguments.out:
        write_csv(table, arguments.out)
    if arguments.figure:
        draw(table, f"Simulated gallery ({arguments.gallery})").savefig(arguments.figure, dpi=90)


if __name__ == "__main__":
    main()
