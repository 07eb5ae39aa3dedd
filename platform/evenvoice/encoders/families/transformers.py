"""Any other audio encoder of transformers, such as data2vec-audio or Wav2Vec2-BERT."""

from typing import TYPE_CHECKING, Any

import numpy as np

from evenvoice import register
from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.encoders.checkpoints import Checkpoint, FrameShape
from evenvoice.encoders.remembered import remembered
from evenvoice.errors import UserError

if TYPE_CHECKING:
    import torch

    from evenvoice.encoders.stock.frames import StockFrames


@register.encoder("transformers", family="frames")
class Transformers:
    about = "any other audio encoder of transformers"

    @staticmethod
    def includes(checkpoint: Checkpoint) -> bool:
        return "model_type" in checkpoint.config()

    @staticmethod
    def shape(checkpoint: Checkpoint) -> FrameShape:
        """Models name their sizes in too many ways, so this one runs once to show them."""
        return FrameShape(**remembered({"shape of": checkpoint.revision}, lambda: _seen_shape(checkpoint)))

    @staticmethod
    def load(checkpoint: Checkpoint, device: "torch.device") -> "StockFrames":
        from evenvoice.encoders.stock.frames import StockFrames
        from evenvoice.encoders.stock.pretrained import load_audio_encoder, load_preprocessor

        extractor = load_preprocessor(checkpoint)
        return StockFrames(load_audio_encoder(checkpoint), extractor, device)


def _seen_shape(checkpoint: Checkpoint) -> dict[str, Any]:
    import torch

    network = Transformers.load(checkpoint, torch.device("cpu"))
    noise = np.random.default_rng(0).normal(0, 0.1, 2 * SAMPLE_RATE).astype(np.float32)
    advice = "Name another model, or wrap this one in a plug-in."
    try:
        with torch.inference_mode():
            layers, longer = network.layers(noise[:SAMPLE_RATE]), network.layers(noise)
    except Exception as error:  # A model that is no audio encoder can fail in any way.
        raise UserError(f"{checkpoint.name} gives no hidden states for audio: {error!r}. {advice}") from error
    shapes = sorted({tuple(layer.shape) for layer in layers})
    if len(shapes) > 1 or len(shapes[0]) != 2:
        raise UserError(
            f"The layers of {checkpoint.name} have the shapes {shapes} for a second of audio, but they must "
            f"all be the same frames × width. {advice}"
        )
    if len(longer[0]) <= len(layers[0]):
        raise UserError(
            f"{checkpoint.name} pads or cuts all audio to one length, so its features would be those of "
            f"the padding, or of a part of the clip. {advice}"
        )
    return FrameShape(len(layers) - 1, shapes[0][1])._asdict()
