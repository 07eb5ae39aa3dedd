"""The speaker encoders of transformers, which put an x-vector head on a model like wav2vec2."""

from typing import TYPE_CHECKING

from evenvoice import register
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.encoders.families.wav2vec2 import Wav2Vec2

if TYPE_CHECKING:
    import torch

    from evenvoice.encoders.speakers import SpeakerNetwork
    from evenvoice.encoders.stock.speakers import StockXVector


@register.encoder("any-xvector", family="speaker")
class AnyXVector:
    about = "any other model of transformers with such a head"

    @staticmethod
    def includes(checkpoint: Checkpoint) -> bool:
        has_head = any(name.endswith("ForXVector") for name in checkpoint.config().get("architectures") or ())
        return has_head and not checkpoint.needs_own_code()

    @staticmethod
    def load(checkpoint: Checkpoint, device: "torch.device") -> "StockXVector":
        from transformers import AutoModelForAudioXVector

        from evenvoice.encoders.stock.pretrained import load_preprocessor, load_pretrained
        from evenvoice.encoders.stock.speakers import StockXVector

        extractor = load_preprocessor(checkpoint)
        return StockXVector(load_pretrained(AutoModelForAudioXVector, checkpoint), extractor, device)


@register.encoder("xvector", family="speaker")
class XVector(AnyXVector):
    about = "a WavLM, wav2vec2 or UniSpeech-SAT model with an x-vector head"

    @staticmethod
    def includes(checkpoint: Checkpoint) -> bool:
        return AnyXVector.includes(checkpoint) and Wav2Vec2.includes(checkpoint)

    @staticmethod
    def faster(stock: "StockXVector", dtype: "torch.dtype") -> "SpeakerNetwork":
        from evenvoice.encoders.fast.speakers import FastXVector

        return FastXVector(stock, dtype)
