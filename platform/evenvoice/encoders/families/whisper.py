"""Whisper's encoder as a frame encoder. Its decoder is not loaded."""

from typing import TYPE_CHECKING

from evenvoice import register
from evenvoice.encoders.checkpoints import Checkpoint, FrameShape

if TYPE_CHECKING:
    import torch

    from evenvoice.encoders.frames import FrameNetwork
    from evenvoice.encoders.stock.frames import StockFrames
    from evenvoice.encoders.top_layers import TopLayers


@register.encoder("whisper", family="frames")
class Whisper:
    about = "a Whisper model"

    @staticmethod
    def includes(checkpoint: Checkpoint) -> bool:
        return checkpoint.config().get("model_type") == "whisper"

    @staticmethod
    def shape(checkpoint: Checkpoint) -> FrameShape:
        return checkpoint.shape_from("encoder_layers", "d_model")

    @staticmethod
    def load(checkpoint: Checkpoint, device: "torch.device") -> "StockFrames":
        from evenvoice.encoders.stock.frames import StockWhisper
        from evenvoice.encoders.stock.pretrained import load_audio_encoder, load_preprocessor

        extractor = load_preprocessor(checkpoint)
        return StockWhisper(load_audio_encoder(checkpoint, decoder_layers=0), extractor, device)

    @staticmethod
    def faster(stock: "StockFrames", dtype: "torch.dtype") -> "FrameNetwork":
        from evenvoice.encoders.fast.whisper import WhisperNetwork

        return WhisperNetwork(stock.model, stock.extractor, dtype)

    @staticmethod
    def top_layers(checkpoint: Checkpoint, beneath: int, top: int) -> "TopLayers":
        from evenvoice.encoders.stock.pretrained import load_audio_encoder
        from evenvoice.encoders.top_layers import TopLayers

        return TopLayers(load_audio_encoder(checkpoint, decoder_layers=0), beneath, top, ends_in_norm=True)
