"""Everything that an index holds."""

from dataclasses import dataclass
from typing import Literal

from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.index.coded import CodedGallery
from evenvoice.index.coder import Recipe
from evenvoice.index.small import SmallGallery
from evenvoice.index.strangers import Strangers

Kind = Literal["speakers", "pool"]
"""An entry is a speaker's averaged clips, or in a pool one clip."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Contents:
    kind: Kind
    encoder: Checkpoint | None
    """The speaker encoder that audio goes through."""
    recipe: Recipe
    gallery: SmallGallery | CodedGallery
    strangers: Strangers
    calibrated: bool = False
    """Whether the user gave the strangers. Until then, enrolment clips stand in for them."""
