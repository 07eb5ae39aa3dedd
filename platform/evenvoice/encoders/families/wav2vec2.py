"""The frame encoders that are built like wav2vec2."""

from typing import TYPE_CHECKING

from evenvoice import register
from evenvoice.encoders.checkpoints import Checkpoint, FrameShape
from evenvoice.encoders.families.transformers import Transformers

if TYPE_CHECKING:
    import torch

    from evenvoice.encoders.frames import FrameNetwork
    from evenvoice.encoders.stock.frames import StockFrames
    from evenvoice.encoders.top_layers import TopLayers


@register.encoder("wav2vec2", family="frames")
class Wav2Vec2:
    about = "a HuBERT, wav2vec2 or WavLM model"

    @staticmethod
    def includes(checkpoint: Checkpoint) -> bool:
        config = checkpoint.config()
        has_adapters = config.get("add_adapter") or config.get("adapter_attn_dim")
        return (
            config.get("model_type") in ("hubert", "unispeech-sat", "wav2vec2", "wavlm") and not has_adapters
        )

    @staticmethod
    def shape(checkpoint: Checkpoint) -> FrameShape:
        return checkpoint.shape_from("num_hidden_layers", "hidden_size")

    @staticmethod
    def load(checkpoint: Checkpoint, device: "torch.device") -> "StockFrames":
        return Transformers.load(checkpoint, device)

    @staticmethod
    def faster(stock: "StockFrames", dtype: "torch.dtype") -> "FrameNetwork":
        from evenvoice.encoders.fast.wav2vec2 import Wav2Vec2Network

        return Wav2Vec2Network(stock.model, stock.extractor, dtype)

    @staticmethod
    def top_layers(checkpoint: Checkpoint, beneath: int, top: int) -> "TopLayers":
        from evenvoice.encoders.stock.pretrained import load_audio_encoder
        from evenvoice.encoders.top_layers import TopLayers, WavLmTopLayers

        model = load_audio_encoder(checkpoint)
        kind = WavLmTopLayers if model.config.model_type == "wavlm" else TopLayers
        return kind(model.encoder, beneath, top, ends_in_norm=model.config.do_stable_layer_norm)
