"""The `key=value` settings of `predict`, `embed` and `export`. They mean what they do in a search space."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evenvoice.config.reading import Overrides, keys_and_values
from evenvoice.config.space import load_space
from evenvoice.errors import UserError
from evenvoice.runtime.settings import RaySettings
from evenvoice.settings import EncoderPrecision

_SHARED = (
    "plugins",
    "ray",
    "store.path",
    "encoder.speaker",
    "encoder.precision",
    *(f"ray.{key}" for key in RaySettings.model_fields),
)
EMBED_KEYS = _SHARED
EXPORT_KEYS = ("plugins", "store.path", "encoder.frames", "encoder.trust_remote_code")
PREDICT_KEYS = (
    *_SHARED,
    "encoder.frames",
    "encoder.trust_remote_code",
    "data.speaker_embeddings",
    "data.features",
)


class Options(NamedTuple):
    """The settings of one such command. A setting that the user did not give is None."""

    store: Path
    ray: RaySettings | None
    may_use_ray: bool
    frame_encoder: str | None
    speaker_encoder: str | None
    precision: EncoderPrecision | None
    embeddings: Path | None
    trusts_code: bool
    features: Path | None

    @property
    def may_use_gpu(self) -> bool:
        return not self.ray or self.ray.gpus != 0


def read_options(overrides: Overrides, keys: Sequence[str], plugins: object = ()) -> Options:
    for key, _ in keys_and_values(overrides):
        if key not in keys:
            raise UserError(f"{key} is no setting of this command. Choose from: {', '.join(sorted(keys))}.")
    space = load_space("default", {"data.manifest": "unused", "plugins": plugins}, overrides)
    encoder = space.encoder.model_dump(exclude_unset=True)
    return Options(
        store=space.store.path,
        ray=space.ray if space.ray and space.ray.model_fields_set else None,
        may_use_ray=space.ray is not None,
        frame_encoder=encoder.get("frames"),
        speaker_encoder=encoder.get("speaker"),
        precision=encoder.get("precision"),
        embeddings=space.data.speaker_embeddings,
        trusts_code=space.encoder.trust_remote_code,
        features=space.data.features,
    )
