"""senko's turns for the conversations that benchmarks/turns.py writes. It needs Python 3.13 or older.

    PYTHON_WITH_SENKO benchmarks/turns_peer.py FOLDER

Beside each WAV file it writes a JSON file with the turns under each of a grid of senko's settings.
senko embeds a recording once, and only its clustering is repeated.
"""

import json
import sys
from functools import partial
from itertools import product
from pathlib import Path

import senko
import silero_vad
from senko.cluster.cluster_cpu import CommonClustering

GRID = {"mer_cos": (0.8, 0.85, 0.875, 0.9), "pval": (0.012, 0.08), "min_pnum": (4, 6, 9)}


def main():
    # PyTorch 2.16 cannot load the detector's TorchScript file. Its ONNX file is the same model.
    silero_vad.load_silero_vad = partial(silero_vad.load_silero_vad, onnx=True)
    diarizer, seen = senko.Diarizer(device="cpu", warmup=False), []
    diarizer.logical_cores, cluster = 1, diarizer._perform_clustering
    defaults = diarizer.spectral_config["cluster"]["args"]
    diarizer._perform_clustering = lambda *inputs: seen.append(inputs) or cluster(*inputs)
    for path in sorted(Path(sys.argv[1]).rglob("*.wav")):
        if (out := path.with_suffix(".senko.json")).exists():
            continue
        diarizer.spectral_cluster = CommonClustering(**defaults)
        turns = {"default": diarizer.diarize(str(path))["raw_segments"]}
        for values in product(*GRID.values()):
            settings = dict(zip(GRID, values, strict=True))
            diarizer.spectral_cluster = CommonClustering(**defaults | settings)
            turns[str(settings)] = cluster(*seen[-1])[0]
        out.write_text(json.dumps(turns))


if __name__ == "__main__":
    main()
