"""`nested` against obAE and FAISS's codecs, at equal stored bytes.

    python benchmarks/codes.py [EMBEDDINGS.npz] [--seeds 3] [--methods nested rq lsq] [--bits 40 80]

As in a sweep, validation chooses one setting for each method and width, and the figures are means over the
seeds on the test speakers. A file without splits gives a third of its speakers to the test.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from evenvoice.codes.frontend import fit_frontend
from evenvoice.codes.protocol import retrieval_sets
from evenvoice.codes.scoring import Codec, DecodedCode, top_k_accuracy
from evenvoice.codes.space import PAPER_WIDTHS, CodeSpace, plan_packs
from evenvoice.codes.trials import train_pack
from evenvoice.store.embeddings import read_embeddings
from search_galleries import REAL

RIVAL_METHODS = ("itq", "opq", "rabitq", "rq", "lsq")
FIGURES = ("top1", "eer", "min_dcf", "open_set_fa1", "open_set_fa0.1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", type=Path, nargs="?", default=REAL)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", nargs="+", default=["dense", "obae", *RIVAL_METHODS, "nested"])
    parser.add_argument("--bits", type=int, nargs="+", default=PAPER_WIDTHS)
    parser.add_argument("--stage-bits", type=int, nargs="+", default=CodeSpace().stage_bits)
    arguments = parser.parse_args()
    clips = read_embeddings(arguments.embeddings)
    if clips.splits is None:
        numbers = np.unique(clips.speakers, return_inverse=True)[1]
        clips = replace(clips, splits=np.where(numbers % 3 == 0, "test", "train"))
    sets = retrieval_sets(clips)
    space = CodeSpace(
        methods=arguments.methods,
        bits=arguments.bits,
        train_bits=arguments.bits,
        stage_bits=arguments.stage_bits,
    )

    rows, seconds = [], dict.fromkeys(space.methods, 0.0)
    for pack in plan_packs(space, range(arguments.seeds), sets.dimension):
        start = time.process_time()
        for trial, result in train_pack(pack, sets, torch.device("cpu")):
            setting = str(trial.model_dump(exclude={"seed"}))
            rows.append(trial.params() | result.metrics | {"setting": setting})
        seconds[pack[0].method] += time.process_time() - start
    means = pd.DataFrame(rows).groupby(["method", "bits", "setting"], sort=False).mean().reset_index()
    chosen = means.loc[means.groupby(["method", "bits"])["valid/top1"].idxmax()]

    print(f"{len(sets.test.gallery)} speakers, {len(sets.test.queries)} queries, {arguments.seeds} seeds")
    for figure in FIGURES:
        print(f"\n{figure}\n{chosen.pivot(index='method', columns='bits', values=f'test/{figure}').round(3)}")
    floats = DecodedCode(fit_frontend(sets.train, sets.train_speakers), Codec(np.asarray, np.asarray))
    print(f"\nTop-1 of whitened floats: {top_k_accuracy(floats, sets.test)[1]:.3f}")
    print("CPU seconds:", ", ".join(f"{method} {spent:.0f}" for method, spent in seconds.items()))
    top1 = chosen.pivot(index="method", columns="bits", values="test/top1")
    if "nested" in top1.index and "obae" in top1.index:
        print(f"nested over obae:\n{(top1.loc['nested'] / top1.loc['obae']).round(2).to_dict()}")
    if "nested" in top1.index and len(rivals := means[means["method"].isin(RIVAL_METHODS)]):
        for name, tried in ("chosen by validation", chosen), ("best on the test itself", rivals):
            best = tried[tried["method"].isin(RIVAL_METHODS)].groupby("bits")["test/top1"].max()
            lead = top1.loc["nested"] - best
            print(f"Lead over the rival {name}: mean {lead.mean():+.3f}, {lead.round(3).to_dict()}")


if __name__ == "__main__":
    main()
