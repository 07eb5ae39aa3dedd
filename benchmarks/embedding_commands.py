"""CPU seconds of `convert`, `cluster` and each `index` command, at two sizes of synthetic embeddings.

    python benchmarks/embedding_commands.py [--clips 20000 200000] [--only convert cluster index pool]

The voices have unequal numbers of clips and come in no order. Imports and compiling are not counted.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice import speaker_index, voices
from evenvoice.store.embeddings import Embeddings, read_embeddings, write_embeddings

DIMENSION = 192
Steps = Iterator[tuple[str, Callable[[], object]]]


def synthetic(count: int, clips_a_speaker: int) -> Embeddings:
    rng, speakers = np.random.default_rng(0), count // clips_a_speaker
    owners = (speakers * rng.random(count) ** 1.5).astype(int)
    vectors = rng.standard_normal((speakers, DIMENSION), np.float32)[owners]
    vectors += rng.standard_normal(vectors.shape, np.float32)
    vectors *= np.geomspace(1, 0.3, DIMENSION, dtype=np.float32)
    ids = [f"id{owner:07}/video/{clip:08}.wav" for clip, owner in enumerate(owners.tolist())]
    return Embeddings(np.array(ids), vectors, np.array([clip[:9] for clip in ids]))


def convert(count: int, folder: Path) -> Steps:
    clips = synthetic(count, 10)
    for suffix in "npz", "parquet", "ark":
        yield f"write {suffix}", partial(write_embeddings, clips, folder / f"clips.{suffix}")
    for suffix in "npz", "parquet", "ark", "scp":
        yield f"read {suffix}", partial(read_embeddings, folder / f"clips.{suffix}")
    yield "convert scp to parquet", partial(voices.convert, folder / "clips.scp", folder / "new.parquet")


def cluster(count: int, folder: Path) -> Steps:
    write_embeddings(synthetic(count, 20), folder / "clips.npz")
    yield "cluster", partial(voices.cluster, folder / "clips.npz", folder / "clusters.csv")


def index(count: int, folder: Path) -> Steps:
    clips, built = synthetic(count, 2), folder / "index"
    queries = clips.take(slice(1000))
    yield "build", partial(speaker_index.build, built, clips, ray=False)
    yield "add one", partial(speaker_index.add, built, clips.take([0]), speaker="new")
    yield "remove one", partial(speaker_index.remove, built, "new")
    yield "open", partial(speaker_index.SpeakerIndex.open, built)
    yield "search 1,000", partial(speaker_index.search, built, queries, out=folder / "hits.csv")
    yield "evaluate 1,000", partial(speaker_index.evaluate, built, queries)
    yield "calibrate 1,000", partial(speaker_index.calibrate, built, queries)


def pool(count: int, folder: Path) -> Steps:
    clips, built = synthetic(count, 20), folder / "pool"
    sought = clips.take(np.isin(clips.speakers, np.unique(clips.speakers)[:100]))
    yield "build a pool", partial(speaker_index.build, built, clips, pool=True, ray=False)
    yield "search a pool for 100", partial(speaker_index.search, built, sought, 20, by_speaker=True)
    yield "evaluate a pool for 100", partial(speaker_index.evaluate, built, sought, clips)


def main() -> None:
    groups = {group.__name__: group for group in (convert, cluster, index, pool)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clips", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    seconds: dict[int, dict[str, float]] = {}
    for count in 500, *arguments.clips:
        for group in arguments.only:
            with tempfile.TemporaryDirectory() as folder:
                for name, step in groups[group](count, Path(folder)):
                    start = time.process_time()
                    step()
                    seconds.setdefault(count, {})[name] = time.process_time() - start
    print(pd.DataFrame(seconds)[arguments.clips].round(2).to_string())


if __name__ == "__main__":
    main()
