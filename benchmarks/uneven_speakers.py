"""`calibrated` where speakers really differ: each CREMA-D actor keeps only some of the six emotions.

    python benchmarks/uneven_speakers.py MANIFEST KEY=VALUE...

Removing offsets erases real differences there, so validation must choose a smaller share than on all clips.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice import pipeline

SETTINGS = ["emotion.variants=[baseline, calibrated]", "codes=none", "seeds=[0, 1, 2, 3, 4]"]
SETTINGS += ["emotion.min_group_clips=16"]  # Two emotions are about 27 clips.
FIGURES = ["share", "test/ccc", "test/discrimination_speaker", "test/discrimination_residual"]


def keep_emotions(clips, count):
    random, acted = np.random.default_rng(0), clips["id"].str.split("_").str[2]
    kept = {
        speaker: random.choice(acted.unique(), count, replace=False) for speaker in clips["speaker"].unique()
    }
    return clips[[emotion in kept[speaker] for speaker, emotion in zip(clips["speaker"], acted, strict=True)]]


def main(manifest, overrides):
    for count in 3, 2:
        with tempfile.TemporaryDirectory() as folder:
            subset = Path(folder, "subset.csv")
            keep_emotions(pd.read_csv(manifest, dtype=str), count).to_csv(subset, index=False)
            trials = pipeline.run("default", folder, [*overrides, *SETTINGS, f"data.manifest={subset}"])
        chosen = trials[trials["selected"]].groupby("variant")[FIGURES].mean()
        print(f"{count} emotions a speaker\n{chosen.round(4).to_string()}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
