"""Emotion bundles with random weights, for tests that need a model and no sweep."""

from functools import partial

import torch

from evenvoice import register
from evenvoice.bundles.format import DESCRIPTION, WEIGHTS, EmotionBundle, Lengths
from evenvoice.corpora.scales import Scale
from evenvoice.emotion.heads import build_head
from evenvoice.emotion.heads.base import DAMPED, HeadSettings
from evenvoice.encoders.lookup import find_encoder, frame_shape, load_top_layers
from evenvoice.store.digests import file_digest
from evenvoice.store.results import serialised

LENGTHS = Lengths(shortest=1.1, typical=2.0, longest=3.3)


def save_bundle(folder, encoder, head="pooled", **changes):
    encoder, method = find_encoder(str(encoder), "frames"), register.head[head]
    fields = {
        "name": "baseline-seed0",
        "trial": "0",
        "commit": "",
        "synthetic": False,
        "params": {"variant": "baseline", "seed": 0},
        "figures": {},
        "precision": "fp32",
        "targets": ["valence", "stress"],
        "scales": {"valence": Scale(1, 7), "stress": Scale(0, 1)},
        "frame_encoder": encoder,
        "layers": [0, frame_shape(encoder).depth],
        "head": head,
        "head_version": None if method.is_built_in else method.version,
        "head_precision": "fp32",
        "lengths": LENGTHS,
    }
    bundle = EmotionBundle(**fields | changes)
    targets, pooled = bundle.described_targets, method.traits["pooled"]
    width = bundle.features or len(bundle.layers) * frame_shape(encoder).width * (2 if pooled else 1)
    settings = HeadSettings(
        width=width,
        targets=len(targets.outputs),
        pooled=pooled,
        longest=50,
        layers=bundle.layers,
        load_layers=partial(load_top_layers, encoder),
        device=torch.device("cpu"),
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        built = build_head(method, settings)
        weights = built.initial()
        built.constants = {name: 0.5 + torch.rand(width) for name in built.constants}
        built.constants[DAMPED] = torch.randn(2, width) / width**0.5
    arrays = weights | built.constants | built.witnesses(weights)
    folder.mkdir(parents=True)
    (folder / WEIGHTS).write_bytes(serialised({name: one.numpy() for name, one in arrays.items()}))
    bundle = bundle.model_copy(update={"weights_digest": file_digest(folder / WEIGHTS)})
    (folder / DESCRIPTION).write_text(bundle.model_dump_json())
    return folder
