"""Makes sure that a bundle runs on the very encoders that it was trained on, wherever they are now."""

from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from evenvoice import register
from evenvoice.encoders.checkpoints import Checkpoint, locate
from evenvoice.encoders.lookup import Encoder, PluginEncoder
from evenvoice.errors import UserError


def at_place(pinned: Encoder, place: str | None, is_trusted: bool = False) -> Encoder:
    """The encoder where a user says that it is, still to be verified. Only the user can trust its code."""
    if isinstance(pinned, Checkpoint):
        pinned = replace(pinned, is_trusted=is_trusted)
    if not place or place == pinned.name:
        return pinned
    if isinstance(pinned, PluginEncoder):
        raise UserError(f"The model takes its encoder from a plug-in, not from {place}. {_way_out(pinned)}")
    path = Path(place).expanduser()
    if pinned.is_onnx:
        return replace(
            pinned, name=str(path.resolve() / Path(pinned.name).name if path.is_dir() else path.absolute())
        )
    return replace(pinned, name=str(path.resolve()))


def require_revision(encoder: Encoder, pinned: Encoder, key: str, plugins: Container[str]) -> None:
    """The hub serves a name at its revision. A folder has to prove that it holds it.

    `plugins` names the encoders whose plug-ins were loaded at the right revision.
    """
    if isinstance(pinned, PluginEncoder):
        if pinned.name not in plugins:
            raise UserError(_why_unusable(pinned))
        return
    folder = Path(encoder.name)
    if not folder.is_absolute():
        return
    is_from_hub = not Path(pinned.name).is_absolute()
    wanted = f"the hub cache's snapshots/{pinned.revision}" if is_from_hub else "the encoder's present path"
    if not folder.exists():
        raise UserError(f"The model's encoder is not at {folder}. Set {key} to {wanted}.")
    if pinned.revision not in (folder.parts if is_from_hub else [locate(encoder.name).revision]):
        raise UserError(
            f"{folder} is not the encoder that the model was trained with ({pinned.name}, revision "
            f"{pinned.revision}), and its predictions would be wrong. Set {key} to {wanted}."
        )


def _why_unusable(pinned: PluginEncoder) -> str:
    if pinned.name in register.encoder:
        return (
            f"The loaded encoder {pinned.name!r} is not the one that the model was trained with: the code or "
            f"the name of its plug-in has changed, so the predictions could be wrong. {_way_out(pinned)}"
        )
    return f"The model needs the encoder {pinned.name!r}, whose plug-in is not loaded. {_way_out(pinned)}"


def _way_out(pinned: PluginEncoder) -> str:
    return f"Set plugins=FILE to the plug-in `{pinned.plugin}`, as it was when the model was trained."
