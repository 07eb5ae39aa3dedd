"""How far a model's ratings move with length, on a manifest's test clips.

    python benchmarks/lengths.py MODEL MANIFEST [CLIPS_A_SPEAKER]

Each clip is rated alone, and repeated 2 to 8 times. The clips are also joined into recordings of 12
at random, whoever speaks.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice import prediction
from evenvoice.corpora.audio import SAMPLE_RATE, read_clip
from evenvoice.corpora.manifest import read_manifest
from evenvoice.metrics.agreement import ccc


def main(model_path, manifest, clips_each=12):
    model, clips = prediction.load_model(model_path), read_manifest([Path(manifest)]).query("split == 'test'")
    targets, (scale,) = model.targets.names, set(model.bundle.scales.values())
    deviation = clips[targets].std().to_numpy()
    clips = clips.sample(frac=1, random_state=0).groupby("speaker").head(int(clips_each)).reset_index()
    waves, labels = [read_clip(Path(path)) for path in clips["path"]], clips[targets].to_numpy()

    def rate(audio):
        """The mean of each input's rows, weighted by length, under the default settings."""
        table = model.predict(audio, SAMPLE_RATE)
        inputs, seconds = table["id"].str.partition("@")[0].astype(int), table["end"] - table["start"]
        shares = seconds / seconds.groupby(inputs).transform("sum")
        return scale.to_labels(
            table.filter(like="_pred").mul(shares, axis=0).groupby(inputs).sum().to_numpy()
        )

    alone = rate(waves)
    repeated = rate([np.tile(wave, 2 + at % 7) for at, wave in enumerate(waves)])
    recordings = np.array_split(np.random.default_rng(0).permutation(len(waves)), len(waves) // 12)
    joined = rate([np.concatenate([waves[at] for at in own]) for own in recordings])
    means = [np.average(alone[own], axis=0, weights=[len(waves[at]) for at in own]) for own in recordings]
    figures = {
        "CCC of the clips": ccc(labels, alone),
        "CCC lost by repeating": ccc(labels, alone) - ccc(labels, repeated),
        "joined less clips, in label sd": (joined - means).mean(0) / deviation,
        "the same, absolute for each recording": np.abs(joined - means).mean(0) / deviation,
    }
    table = pd.DataFrame(figures, index=targets).T
    print(f"{len(clips)} clips, and {len(recordings)} recordings")
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
