"""senko's turns for the conversations that benchmarks/turns.py writes.

It needs Python 3.13 or older, with senko, onnxruntime and kaldi-native-fbank.

    PYTHON_WITH_SENKO benchmarks/turns_peer.py FOLDER

Beside each WAV file it writes a JSON file with the turns under each of a grid of senko's settings.
senko embeds a recording once, and only its clustering is repeated.
"""

import json
import sys
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import kaldi_native_fbank
import numpy as np
import senko
import silero_vad
import torch
from senko.cluster.cluster_cpu import CommonClustering

GRID = {"mer_cos": (0.8, 0.85, 0.875, 0.9), "pval": (0.012, 0.08), "min_pnum": (4, 6, 9)}


def filterbanks(waves):
    """With the settings that senko gives to kaldifeat on a GPU."""
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    found = []
    for wave in waves:
        bank = kaldi_native_fbank.OnlineFbank(options)
        bank.accept_waveform(16_000, wave.tolist())
        bank.input_finished()
        found.append(torch.tensor(np.array([bank.get_frame(at) for at in range(bank.num_frames_ready)])))
    return found


def portable_diarizer():
    """senko's own filterbanks need AVX-512, and PyTorch 2.16 cannot load the detector's TorchScript file."""
    silero_vad.load_silero_vad = partial(silero_vad.load_silero_vad, onnx=True)
    with mock.patch("senko.diarizer.ctypes.CDLL"):
        diarizer = senko.Diarizer(device="cpu", warmup=False)
    diarizer.logical_cores, diarizer.kaldifeat_fbank = 1, filterbanks
    diarizer._extract_fbank_features = lambda path, spans: diarizer._extract_fbank_features_gpu(
        path, [(max(start, 0), end) for start, end in spans]
    )
    return diarizer


def main():
    diarizer, seen = portable_diarizer(), []
    cluster = diarizer._perform_clustering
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
