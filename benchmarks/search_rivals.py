"""FAISS's and usearch's indexes, behind the preprocessing of evenvoice's index.

A name is a FAISS factory string, at 32 bytes of code a speaker. The binary ones, which start with B, hold ITQ
codes. `usearch-b1` is usearch's graph over the same ITQ codes, and `usearch-i8` over a byte a dimension.
"""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np
import usearch.index

from evenvoice.codes.methods.itq import train_itq
from evenvoice.index.coder import Coder
from search_galleries import Simulation

BITS = 256
RIVALS = (
    "BFlat",
    "BIVF1024",
    "OPQ64,IVF1024,PQ64x4fs",
    "OPQ64,IVF4096,PQ64x4fsr",
    "usearch-b1",
    "usearch-i8",
)
_TRAINING_ROWS = 200_000

Search = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Rival:
    name: str
    index: faiss.Index | faiss.IndexBinary | usearch.index.Index
    prepare: Callable[[np.ndarray], np.ndarray]
    seconds: float
    size: float
    """Bytes a speaker in the rival's file."""

    @classmethod
    def built(cls, name: str, simulation: Simulation, coder: Coder, folder: Path) -> "Rival":
        path, record, binary = (
            folder / f"{name}.index",
            folder / f"{name}.json",
            name.startswith(("B", "usearch-b")),
        )
        if name.startswith("usearch"):
            fill, write, read = _fill_graph, usearch.index.Index.save, usearch.index.Index.restore
        elif binary:
            fill, write, read = _fill, faiss.write_index_binary, faiss.read_index_binary
        else:
            fill, write, read = _fill, faiss.write_index, faiss.read_index

        def entries(block: np.ndarray) -> np.ndarray:
            return coder.frontend.entries(block - coder.mean)

        code = train_itq(entries(next(simulation.entries())), BITS, 0).encode if binary else np.asarray
        if not record.exists():
            index, seconds = fill(name, (code(entries(block)) for block in simulation.entries()))
            write(index, str(path))
            record.write_text(json.dumps(seconds))
        index = read(str(path))
        seconds, size = json.loads(record.read_text()), path.stat().st_size / simulation.size
        return cls(name, index, lambda queries: code(coder.queries(queries)), seconds, size)

    def searches(self) -> Iterator[tuple[str, Search]]:
        """From the quickest setting to the most thorough."""

        def search(queries: np.ndarray) -> np.ndarray:
            return self.index.search(self.prepare(queries), 1)[1][:, 0]

        def search_graph(queries: np.ndarray) -> np.ndarray:
            return self.index.search(self.prepare(queries), 1, threads=1).keys.ravel().astype(np.int64)

        if self.name.startswith("usearch"):
            for breadth in 8, 16, 32, 64, 128, 256, 512, 1024, 2048:
                self.index.expansion_search = breadth
                yield f"expansion {breadth}", search_graph
        elif "IVF" in self.name:
            inner = self.index if self.name.startswith("B") else faiss.extract_index_ivf(self.index)
            for share in 1 / 256, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 3 / 16, 1 / 4, 3 / 8, 1 / 2, 1:
                inner.nprobe = max(1, round(share * inner.nlist))
                yield f"nprobe {inner.nprobe}", search
        elif "HNSW" in self.name:
            for breadth in 16, 64, 128, 256, 512, 1024:
                self.index.hnsw.efSearch = breadth
                yield f"efSearch {breadth}", search
        else:
            yield "scan", search


def _fill_graph(name: str, blocks: Iterator[np.ndarray]) -> tuple[usearch.index.Index, float]:
    """As `_fill`, with usearch's default connectivity."""
    kind, index, seconds = name.removeprefix("usearch-"), None, 0.0
    for block in blocks:
        if index is None:
            width, metric = (BITS, "hamming") if kind == "b1" else (block.shape[1], "cos")
            index = usearch.index.Index(ndim=width, metric=metric, dtype=kind)
        start = time.process_time()
        index.add(len(index) + np.arange(len(block)), block, threads=1)
        seconds += time.process_time() - start
    return index, seconds


def _fill(name: str, blocks: Iterator[np.ndarray]) -> tuple[faiss.Index | faiss.IndexBinary, float]:
    """The index, and the CPU seconds of training and adding. Simulating the blocks is not counted."""
    first = [next(blocks)]
    while sum(map(len, first)) < _TRAINING_ROWS and (block := next(blocks, None)) is not None:
        first.append(block)
    sample, start = np.concatenate(first), time.process_time()
    if name.startswith("B"):
        index = faiss.index_binary_factory(BITS, name)
    else:
        # L2 allows for a decoded entry's length, but on residuals it needs a table for every list.
        metric = faiss.METRIC_L2 if name.endswith("x4fs") else faiss.METRIC_INNER_PRODUCT
        index = faiss.index_factory(sample.shape[1], name, metric)
        if name.startswith("OPQ"):
            # The factory would fit the rotation for 8-bit blocks.
            opq = faiss.downcast_VectorTransform(index.chain.at(0))
            quantiser = faiss.ProductQuantizer(opq.d_out, opq.M, 4)
            opq.pq, opq.niter, opq.max_train_points = quantiser, 10, 16_384
        if "IVF" in name:
            faiss.extract_index_ivf(index).cp.niter = 10
    index.train(sample)
    index.add(sample)
    seconds = time.process_time() - start
    for block in blocks:
        start = time.process_time()
        index.add(block)
        seconds += time.process_time() - start
    return index, seconds
