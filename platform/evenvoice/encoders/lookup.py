"""Which encoder a name stands for: a plug-in's, or a pretrained model. This imports no torch."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from evenvoice import register
from evenvoice.encoders.checkpoints import Checkpoint, FrameShape, locate
from evenvoice.encoders.families import Role, family_of
from evenvoice.errors import UserError
from evenvoice.plugins import Shipment
from evenvoice.store.digests import digest, later_versions

if TYPE_CHECKING:
    from evenvoice.encoders.top_layers import TopLayers


@dataclass(frozen=True)
class PluginEncoder:
    """What the store and a bundle record of a user's own encoder. It holds none of the code."""

    name: str
    revision: str
    """A digest of the plug-in's code."""
    plugin: str
    """The module that registers it."""
    width: int
    layers: int


Encoder = PluginEncoder | Checkpoint


@dataclass(frozen=True)
class EncoderCode:
    """A plug-in's encoder as it was when a job began, whatever plug-ins are loaded later.

    A worker that unpickles this gets the plug-in's code with it, and needs no access to its files.
    """

    method: register.Method

    def __reduce__(self) -> tuple[object, ...]:
        packed = replace(self.method, definition=self.method.pickled())
        return _unpacked, (Shipment((("encoder", packed),)),)


def _unpacked(shipment: Shipment) -> EncoderCode:
    shipment.unpack()
    ((_, method),) = shipment.methods
    return EncoderCode(method)


def find_encoder(name: str, role: Role, setting: str | None = None, is_trusted: bool = False) -> Encoder:
    """Pin the encoder that a user names. `setting` is where it is named, if not in `encoder.<role>`."""
    if own := _plugin_encoder(name):
        return own
    try:
        checkpoint = locate(name, setting or f"encoder.{role}")
    except UserError as error:
        if "/" in name:
            raise
        raise UserError(f"{error} For an encoder of your own, name its file in `plugins`.") from error
    family_of(checkpoint, role)
    return replace(checkpoint, is_trusted=is_trusted)


def frame_shape(encoder: Encoder) -> FrameShape:
    if isinstance(encoder, PluginEncoder):
        return FrameShape(encoder.layers - 1, encoder.width)
    return family_of(encoder, "frames").load().shape(encoder)


def require_tunable(encoder: Encoder) -> None:
    if isinstance(encoder, PluginEncoder):
        cause = "a plug-in's encoder gives only its outputs"
    elif not hasattr(family_of(encoder, "frames").load(), "top_layers"):
        has_adapters = " with adapters" * any(map(encoder.config().get, ("add_adapter", "adapter_attn_dim")))
        cause = (
            f"evenvoice cannot run single layers of a {encoder.config()['model_type']} model{has_adapters}"
        )
    else:
        return
    raise UserError(
        f"The head finetuned cannot tune {encoder.name}: {cause}. Name a Whisper, HuBERT, wav2vec2, WavLM or "
        "UniSpeech-SAT model in encoder.frames, or use the head layer_attention, which takes any encoder."
    )


def load_top_layers(encoder: Encoder, beneath: int, top: int) -> "TopLayers":
    """The layers that make the frames of layer `top` from those of layer `beneath`."""
    require_tunable(encoder)
    assert isinstance(encoder, Checkpoint)
    return family_of(encoder, "frames").load().top_layers(encoder, beneath, top)


def family_version(encoder: Encoder, role: Role) -> list[tuple[str, int | str]]:
    """What names an encoder's tables beside its revision. A plug-in's revision has its version already."""
    if isinstance(encoder, PluginEncoder):
        return []
    family = family_of(encoder, role)
    return later_versions({family.name: family.version})


def loaded_code(*encoders: Encoder | None) -> dict[str, EncoderCode]:
    """By name, the code of those of these encoders that a loaded plug-in has at the same revision."""
    return {
        encoder.name: EncoderCode(register.encoder[encoder.name])
        for encoder in encoders
        if isinstance(encoder, PluginEncoder) and _plugin_encoder(encoder.name) == encoder
    }


def _plugin_encoder(name: str) -> PluginEncoder | None:
    if name not in register.encoder or (method := register.encoder[name]).is_built_in:
        return None
    width, layers = method.traits["width"], method.traits["layers"]
    if not all(type(count) is int and count > 0 for count in (width, layers)):
        raise UserError(
            f"The encoder {name!r} has width={width!r} and layers={layers!r}, and both must be whole numbers "
            f'from 1. Give the size of a frame or an embedding, as in @register.encoder("{name}", width=40).'
        )
    return PluginEncoder(name, digest(name, method.version, width, layers), method.origin, width, layers)
