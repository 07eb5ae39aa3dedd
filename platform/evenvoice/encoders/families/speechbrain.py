"""SpeechBrain's speaker encoders."""

from typing import TYPE_CHECKING

from evenvoice import register
from evenvoice.encoders.checkpoints import SPEECHBRAIN_CONFIG, Checkpoint

if TYPE_CHECKING:
    import torch

    from evenvoice.encoders.speakers import SpeakerNetwork
    from evenvoice.encoders.stock.speakers import StockSpeechBrain


@register.encoder("speechbrain", family="speaker")
class SpeechBrain:
    about = "a SpeechBrain ECAPA or x-vector model"

    @staticmethod
    def includes(checkpoint: Checkpoint) -> bool:
        is_other = checkpoint.is_onnx or "model_type" in checkpoint.config()
        return not is_other and bool(checkpoint.require(SPEECHBRAIN_CONFIG))

    @staticmethod
    def load(checkpoint: Checkpoint, device: "torch.device") -> "StockSpeechBrain":
        from evenvoice.encoders.stock.speakers import StockSpeechBrain
        from evenvoice.encoders.stock.speechbrain_files import load_modules

        return StockSpeechBrain(load_modules(checkpoint.folder()), device)

    @staticmethod
    def faster(stock: "StockSpeechBrain", dtype: "torch.dtype") -> "SpeakerNetwork":
        from evenvoice.encoders.fast.speakers import FastSpeechBrain

        return FastSpeechBrain(stock, dtype)
