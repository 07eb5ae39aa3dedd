"""Speaker encoders in ONNX files."""

from typing import TYPE_CHECKING

from evenvoice import register
from evenvoice.encoders.checkpoints import Checkpoint

if TYPE_CHECKING:
    import torch

    from evenvoice.encoders.stock.onnx import OnnxSpeakers


@register.encoder("onnx", family="speaker")
class Onnx:
    about = "an ONNX file of WeSpeaker or 3D-Speaker"

    @staticmethod
    def includes(checkpoint: Checkpoint) -> bool:
        return checkpoint.is_onnx

    @staticmethod
    def load(checkpoint: Checkpoint, device: "torch.device") -> "OnnxSpeakers":
        import torch

        from evenvoice.encoders.stock.onnx import OnnxSpeakers

        return OnnxSpeakers(checkpoint, torch.get_num_threads())
