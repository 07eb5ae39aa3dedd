"""A bundle's description and weights: what they hold, and how they are read. Nothing is unpickled."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    model_serializer,
    model_validator,
)

from evenvoice.clustering.pseudo_speakers import ClusterSettings
from evenvoice.corpora.scales import Scale
from evenvoice.corpora.targets import Targets
from evenvoice.emotion.calibration import ErrorSizes, Removal
from evenvoice.encoders.lookup import Encoder
from evenvoice.errors import UserError
from evenvoice.settings import EncoderPrecision, Precision
from evenvoice.store.digests import file_digest

FORMAT = 3
DESCRIPTION, WEIGHTS, CARD = "bundle.json", "model.safetensors", "README.md"
WAY_OUT = "Copy the bundle again, or repeat its `evenvoice run`, which reuses the finished trials."

Share = Annotated[float, Field(ge=0, le=1)]
SpeakerSource = Encoder | Literal["frame-statistics", "given"]
"""Where a sweep's speaker embeddings came from. `given` is a file of the user's."""


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Shrinking(_Part):
    scale: Share
    centre: tuple[float, ...]


class Calibration(_Part):
    shares: tuple[Share, ...]
    """For each rating or class, what the sweep's `calibrated` variant removes of a voice's offset."""
    limits: tuple[NonNegativeFloat, ...] | None = None
    """For each rating or class, the most that it removes, on a scale of -1 to 1."""
    reference: tuple[float, ...] | None = None
    """The mean prediction on validation, which a voice alone is compared with. Older bundles lack it."""
    clip_errors: tuple[NonNegativeFloat, ...] | None = None
    voice_errors: tuple[NonNegativeFloat, ...] | None = None
    """With `clip_errors`, the `ErrorSizes` that say how far rated clips are trusted."""
    by_default: bool
    way: Literal["clusters", "speakers"] = "clusters"
    """How the sweep told voices apart."""
    clustering: ClusterSettings
    embeddings: SpeakerSource

    @property
    def removal(self) -> Removal:
        return Removal(self.shares, self.limits or np.inf, self.reference)

    @property
    def error_sizes(self) -> ErrorSizes | None:
        return (
            ErrorSizes(self.clip_errors, self.voice_errors)
            if self.clip_errors and self.voice_errors
            else None
        )


class Lengths(_Part):
    """In seconds, of the audio that a model was trained on."""

    shortest: NonNegativeFloat
    """Anything shorter is repeated until it lasts this long."""
    typical: PositiveFloat
    longest: PositiveFloat
    """Anything longer is rated as the mean of its parts, which have about the typical length."""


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
    precision: EncoderPrecision
    """The setting of the encoders. `params` has the precision that `auto` came to in the sweep."""
    weights_digest: str = ""


class EmotionBundle(_Bundle):
    kind: Literal["emotion"] = "emotion"
    targets: Annotated[tuple[str, ...], Field(min_length=1)]
    scales: dict[str, Scale]
    """Of the targets that are ratings."""
    classes: dict[str, Annotated[tuple[str, ...], Field(min_length=2)]] = {}
    """Of the targets that are categories."""
    label_deviations: tuple[PositiveFloat, ...] = ()
    """For each rating or class, the training labels' standard deviation. Earlier bundles lack them."""
    features: PositiveInt | None = None
    """How many a clip has, for a model that reads given features. Any other has an encoder and layers."""
    feature_names: tuple[str, ...] = ()
    """If the features came as a table's columns."""
    frame_encoder: Encoder | None = None
    layers: tuple[NonNegativeInt, ...] = ()
    preprocessing: dict[str, Any] = {}
    """For readers. The encoder's revision is what fixes it."""
    head: str
    """A built-in head, or the name under which a plug-in registers its own."""
    head_version: str | None = None
    """For a plug-in's head, a digest of the code that trained it."""
    head_precision: Precision
    lengths: Lengths | None = None
    """Format 1 did not record them."""
    shrinking: Shrinking | None = None
    calibration: Calibration | None = None

    @property
    def described_targets(self) -> Targets:
        return Targets.of(self.targets, self.scales, self.classes)

    @model_validator(mode="after")
    def _parts_fit_the_targets(self) -> Self:
        if sorted([*self.scales, *self.classes]) != sorted(self.targets):
            raise ValueError("each target needs a scale or classes")
        if bool(self.features) == bool(self.frame_encoder and self.layers):
            raise ValueError("a model reads either features, or an encoder's layers")
        outputs = len(self.described_targets.outputs)
        if own := self.calibration:
            lists = own.shares, own.limits, own.reference, own.clip_errors, own.voice_errors
            if {len(one) for one in lists if one is not None} != {outputs}:
                raise ValueError("the calibration does not fit the targets")
        return self


class CodePlugin(_Part):
    """The plug-in that trained a code. This describes it, and is never used to import anything."""

    module: str
    version: str
    gives_floats: bool


class CodeBundle(_Bundle):
    kind: Literal["codes"] = "codes"
    method: str
    bits: PositiveInt
    dimension: PositiveInt
    embeddings: SpeakerSource
    plugin: CodePlugin | None = None

    @model_serializer(mode="wrap")
    def _without_an_empty_plugin(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A model's identity in MLflow is a digest of this, and must not change for a built-in code."""
        return {key: value for key, value in serialise(self).items() if key != "plugin" or value}


Bundle = EmotionBundle | CodeBundle
_BUNDLE: TypeAdapter[Bundle] = TypeAdapter(Annotated[Bundle, Field(discriminator="kind")])


def read_description(folder: Path) -> Bundle:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise UserError(f"{folder} has no {DESCRIPTION}. Give a folder from the models/ of a finished run.")
    return parse_description(path.read_bytes(), path)


def parse_description(text: str | bytes, path: Path) -> Bundle:
    """`path` is the file that the text is from."""
    try:
        content = json.loads(text)
        if (found := content["format"]) not in range(1, FORMAT + 1):
            raise UserError(
                f"{path} has bundle format {found}, and this evenvoice reads up to {FORMAT}. Upgrade it."
            )
        if found == 1 and (calibration := content.get("calibration")):
            calibration["shares"] = [calibration["share"]] * len(content["targets"])
        if found < 3 and "label_scale" in content:
            content["scales"] = dict.fromkeys(content["targets"], content["label_scale"])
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
