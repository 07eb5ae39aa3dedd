"""Makes sure that a bundle runs on the very encoders that it was trained on, wherever they are now."""

from dataclasses import replace
from pathlib import Path

from evenvoice.encoders.checkpoints import Checkpoint, locate
from evenvoice.errors import UserError


def at_place(pinned: Checkpoint, place: str | None) -> Checkpoint:
    """The encoder in the folder that a user names for it, still to be verified."""
    if not place or place == pinned.name:
        return pinned
    return replace(pinned, name=str(Path(place).expanduser().resolve()))


def require_revision(encoder: Checkpoint, pinned: Checkpoint, key: str) -> None:
    """The hub serves a name at its revision. A folder has to prove that it holds it."""
    folder = Path(encoder.name)
    if not folder.is_absolute():
        return
    is_from_hub = not Path(pinned.name).is_absolute()
    wanted = f"the hub cache's snapshots/{pinned.revision}" if is_from_hub else "the encoder's present folder"
    if not folder.is_dir():
        raise UserError(f"The model's encoder is not at {folder}. Set {key} to {wanted}.")
    if (folder.name if is_from_hub else locate(encoder.name).revision) != pinned.revision:
        raise UserError(
            f"{folder} is not the encoder that the model was trained with ({pinned.name}, revision "
            f"{pinned.revision}), and its predictions would be wrong. Set {key} to {wanted}."
        )
