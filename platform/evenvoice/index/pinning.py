"""Makes sure that audio goes through the very encoder that an index was built with."""

from pathlib import Path

from evenvoice.encoders.checkpoints import Checkpoint, locate
from evenvoice.errors import UserError


def unchanged(encoder: Checkpoint) -> Checkpoint:
    if Path(encoder.name).is_absolute() and locate(encoder.name) != encoder:
        raise UserError(
            f"The model in {encoder.name} has changed since the index was built, so its embeddings "
            "would not match. Restore the model, or build the index again."
        )
    return encoder
