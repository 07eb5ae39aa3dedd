"""`calibrated` where speakers really differ: each CREMA-D actor keeps only some of the six emotions.

    python benchmarks/uneven_speakers.py MANIFEST KEY=VALUE...

Removing offsets erases real differences there. The model of all six emotions also meets each pair of test
speakers alone, with one only angry or happy and the other only sad or neutral.
"""

import sys
import tempfile
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice import pipeline
from evenvoice.bundles.format import read_description
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.emotion.calibration import calibrate
from evenvoice.metrics.agreement import ccc

SETTINGS = ["emotion.variants=[baseline, calibrated]", "codes=none", "seeds=[0, 1, 2, 3, 4]"]
SETTINGS += ["emotion.min_group_clips=16"]  # Two emotions are about 27 clips.
FIGURES = ["share", "test/ccc", "test/discrimination_speaker", "test/discrimination_residual"]


def keep_emotions(clips, count):
    random, acted = np.random.default_rng(0), clips["id"].str.split("_").str[2]
    kept = {
        speaker: random.choice(acted.unique(), count, replace=False) for speaker in clips["speaker"].unique()
    }
    return clips[[emotion in kept[speaker] for speaker, emotion in zip(clips["speaker"], acted, strict=True)]]


def lost_by_pairs(table, removal):
    acted, lost = table["id"].str.split("_").str[2], []
    for lively, subdued in permutations(table["speaker"].unique(), 2):
        first = (table["speaker"] == lively) & acted.isin(["ANG", "HAP"])
        pair = table[first | (table["speaker"] == subdued) & acted.isin(["SAD", "NEU"])]
        labels, plain = pair[list(DEFAULT_TARGETS)].to_numpy(), pair.filter(like="_pred").to_numpy()
        adjusted = calibrate(plain, pair["speaker"].to_numpy(), np.zeros(len(pair)), removal)
        lost.append((ccc(labels, plain) - ccc(labels, adjusted)).mean())
    return f"CCC lost on {len(lost)} pairs: {np.mean(lost):.3f} on average, {max(lost):.3f} at most"


def main(manifest, overrides):
    for count in 6, 3, 2:
        with tempfile.TemporaryDirectory() as folder:
            subset = Path(folder, "subset.csv")
            keep_emotions(pd.read_csv(manifest, dtype=str), count).to_csv(subset, index=False)
            trials = pipeline.run("default", folder, [*overrides, *SETTINGS, f"data.manifest={subset}"])
            if count == 6:
                removal = read_description(Path(folder, "models", "calibrated-seed0")).calibration.removal
                table = pd.read_csv(Path(folder, "predictions", "baseline-seed0.csv"))
                print(lost_by_pairs(table, removal))
        chosen = trials[trials["selected"]].groupby("variant")[FIGURES].mean()
        print(f"{count} emotions a speaker\n{chosen.round(4).to_string()}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
