"""`calibrated` where speakers really differ: each CREMA-D actor keeps three of the six acted emotions.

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
FIGURES = ["share", "test/ccc", "test/discrimination_speaker", "test/discrimination_residual"]


def main(manifest, overrides):
    clips, random = pd.read_csv(manifest, dtype=str), np.random.default_rng(0)
    acted = clips["id"].str.split("_").str[2]
    kept = {speaker: random.choice(acted.unique(), 3, replace=False) for speaker in clips["speaker"].unique()}
    uneven = clips[
        [emotion in kept[speaker] for speaker, emotion in zip(clips["speaker"], acted, strict=True)]
    ]
    for name, corpus in ("all clips", clips), ("three emotions a speaker", uneven):
        with tempfile.TemporaryDirectory() as folder:
            corpus.to_csv(Path(folder, "clips.csv"), index=False)
            trials = pipeline.run(
                "default", folder, [*overrides, *SETTINGS, f"data.manifest={folder}/clips.csv"]
            )
        print(f"{name}\n{trials[trials['selected']].groupby('variant')[FIGURES].mean().round(4)}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
