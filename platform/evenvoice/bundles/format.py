"""A bundle's description and weights: what they hold, and how they are read. Nothing is unpickled."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from evenvoice.clustering.pseudo_speakers import ClusterSettings
from evenvoice.codes.space import Method
from evenvoice.corpora.scales import Scale
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.errors import UserError
from evenvoice.settings import Precision
from evenvoice.store.digests import file_digest

FORMAT = 1
DESCRIPTION, WEIGHTS, CARD = "bundle.json", "model.safetensors", "README.md"
WAY_OUT = "Copy the bundle again, or repeat its `evenvoice run`, which trains nothing again."

Share = Annotated[float, Field(ge=0, le=1)]
SpeakerSource = Checkpoint | Literal["frame-statistics", "given"]
"""Where a sweep's speaker embeddings came from. `given` is a file of the user's."""


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Shrinking(_Part):
    scale: Share
    centre: tuple[float, ...]


class Calibration(_Part):
    share: Share
    """What validation chose for the sweep's `calibrated` variant."""
    by_default: bool
    clustering: ClusterSettings
    embeddings: SpeakerSource


class _Bundle(_Part):
    format: int = FORMAT
    name: str
    trial: str
    """Its key in trials.csv and MLflow."""
    commit: str
    synthetic: bool
    params: dict[str, str | int | float]
    figures: dict[str, float]
    """The trial's, without those that are undefined."""
    precision: Precision
    """Of the encoders."""
    weights_digest: str = ""


class EmotionBundle(_Bundle):
    kind: Literal["emotion"] = "emotion"
    targets: Annotated[tuple[str, ...], Field(min_length=1)]
    label_scale: Scale
    frame_encoder: Checkpoint
    layers: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
    preprocessing: dict[str, Any]
    """For readers. The encoder's revision is what fixes it."""
    head: Literal["pooled", "gru_transformer"]
    head_precision: Precision
    shrinking: Shrinking | None = None
    calibration: Calibration | None = None


class CodeBundle(_Bundle):
    kind: Literal["codes"] = "codes"
    method: Method
    bits: PositiveInt
    dimension: PositiveInt
    embeddings: SpeakerSource


Bundle = EmotionBundle | CodeBundle
_BUNDLE: TypeAdapter[Bundle] = TypeAdapter(Annotated[Bundle, Field(discriminator="kind")])


def read_description(folder: Path) -> Bundle:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise UserError(f"{folder} has no {DESCRIPTION}. Give a folder from the models/ of a finished run.")
    try:
        content = json.loads(path.read_bytes())
        if (found := content["format"]) != FORMAT:
            raise UserError(
                f"{folder} has bundle format {found}, and this evenvoice reads format {FORMAT}. Upgrade it."
            )
        return _BUNDLE.validate_python(content)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"][1:])) or "kind"
        raise UserError(f"{path} is damaged at {key}: {fault['msg']}. {WAY_OUT}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or describes no evenvoice model. {WAY_OUT}") from error


def require_intact(folder: Path, bundle: Bundle) -> None:
    path = folder / WEIGHTS
    if not path.is_file() or file_digest(path) != bundle.weights_digest:
        raise UserError(f"{path} is missing, damaged or another model's. {WAY_OUT}")


def read_weights(folder: Path, bundle: Bundle) -> dict[str, np.ndarray]:
    require_intact(folder, bundle)
    return safetensors.numpy.load((folder / WEIGHTS).read_bytes())
