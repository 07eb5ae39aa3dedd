"""The peak GPU memory and the time of a training step of the head `finetuned`, on large encoders.

    python benchmarks/finetuning_memory.py [--small]

The weights and the frames are random, so nothing is downloaded. A step has the default batch with its longer
copies, under the paper's penalty. `--small` tries the script on tiny models, also without a GPU.
"""

import gc
import sys
import time
from importlib.util import find_spec
from itertools import product

import numpy as np
import pandas as pd
import torch
import transformers
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from evenvoice.emotion.data import emotion_data
from evenvoice.emotion.feeder import Feeder
from evenvoice.emotion.head_options import arguments_in
from evenvoice.emotion.heads.base import HeadSettings
from evenvoice.emotion.heads.finetuned import Finetuned
from evenvoice.emotion.pack import Pack
from evenvoice.emotion.sampler import Sampler
from evenvoice.emotion.space import EmotionSpace
from evenvoice.encoders.settings import EncoderSettings
from evenvoice.encoders.top_layers import TopLayers, WavLmTopLayers

SHAPES = {"hubert": (24, 1024), "wavlm": (24, 1024), "whisper": (32, 1280)}
CLIPS, COPIES = 128, 8


def random_layers(family, count, width):
    heads, inner = width // 64, 4 * width
    if family == "whisper":
        config = transformers.WhisperConfig(
            d_model=width, encoder_layers=count, encoder_attention_heads=heads, encoder_ffn_dim=inner
        )
        return TopLayers(WhisperEncoder(config), 0, count, ends_in_norm=True)
    config = transformers.AutoConfig.for_model(
        family,
        hidden_size=width,
        num_hidden_layers=count,
        num_attention_heads=heads,
        intermediate_size=inner,
        do_stable_layer_norm=True,
    )
    kind = WavLmTopLayers if family == "wavlm" else TopLayers
    return kind(transformers.AutoModel.from_config(config).encoder, 0, count, ends_in_norm=True)


def step_seconds(family, depth, width, rank, seconds, device):
    random, (layers,) = np.random.default_rng(0), EncoderSettings().layer_sets(depth)
    space = EmotionSpace(head="finetuned", head_options={"rank": rank, "frozen_epochs": 0}, min_epoch_steps=1)
    trial = space.packs({"fair_speaker": "speaker"}, [layers], [0])[0][0]
    clips = pd.DataFrame({"valence": random.uniform(-1, 1, CLIPS), "speaker": np.arange(CLIPS) % 4})
    train = emotion_data(clips.assign(split="train"), None, 32, np.arange(COPIES)).train
    statistics = random.normal(size=(CLIPS + COPIES, 1, 2 * len(layers) * width)).astype(np.float32)
    frames = random.normal(size=(round(50 * seconds), width)).astype(np.float16)
    settings = HeadSettings(
        width=statistics.shape[2],
        targets=1,
        pooled=True,
        device=device,
        layers=layers,
        load_layers=lambda beneath, top: random_layers(family, top - beneath, width),
        options=arguments_in(trial.params()),
    )
    head, feeder = Finetuned(settings), Feeder(list(statistics), device, [frames] * len(statistics))
    head.standardise(statistics)
    pack = Pack([trial], head, feeder, Sampler(trial, CLIPS, train.groups["speaker"]))
    pack.train_epoch(train, 0)  # The optimiser's state comes with the first step.
    start = time.perf_counter()
    assert np.isfinite(pack.train_epoch(train, 1)).all()
    return time.perf_counter() - start


def main(is_small):
    device = torch.device("cuda" if torch.cuda.is_available() or not is_small else "cpu")
    ranks = [0, 16] if find_spec("peft") else [0]
    for family, rank, seconds in product(SHAPES, ranks, [0.1] if is_small else [5, 30]):
        taken = step_seconds(family, *((3, 64) if is_small else SHAPES[family]), rank, seconds, device)
        line = f"{family}, rank {rank}, {seconds} s clips: {taken:.2f} s a step"
        if device.type == "cuda":
            used, held = torch.cuda.max_memory_allocated() / 1e9, torch.cuda.max_memory_reserved() / 1e9
            line += f", {used:.1f} GB used and {held:.1f} GB reserved on {torch.cuda.get_device_name()}"
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        print(line, flush=True)


if __name__ == "__main__":
    main("--small" in sys.argv)
