"""Small synthetic features whose mean follows the labels, plus an offset for each speaker."""

import numpy as np
import pandas as pd
import pytest
import torch

from evenvoice.emotion.data import emotion_data

DEVICES = [
    torch.device("cpu"),
    pytest.param(
        torch.device("cuda"), marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    ),
]


def toy_clips(speakers=12, clips_each=32, seed=0):
    random = np.random.default_rng(seed)
    speaker = np.repeat(np.arange(speakers), clips_each)
    offsets = random.normal(0, 0.25, (speakers, 3))[speaker]
    labels = (offsets + random.uniform(-0.5, 0.5, offsets.shape)).clip(-1, 1)
    clips = pd.DataFrame(labels, columns=["valence", "arousal", "dominance"])
    clips["speaker"], clips["cluster"], clips["gender"] = speaker, speaker // 2, speaker % 2
    clips["split"] = np.array(["train", "valid", "test"])[np.digitize(speaker / speakers, [0.5, 0.8])]
    signal = np.hstack([labels, offsets]) @ random.normal(size=(6, 24))
    frames = [(row + random.normal(size=(random.integers(2, 20), 24))).astype(np.float16) for row in signal]
    return clips, frames


def toy_data(clips, frames, min_group_clips=32):
    def read(layers, pooled):
        return [clip.mean(0, keepdims=True, dtype=np.float32) for clip in frames] if pooled else frames

    return emotion_data(clips, read, min_group_clips)
