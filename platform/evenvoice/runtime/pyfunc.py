"""Bundles as MLflow models: the loader that their MLmodel file names."""

import base64
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from evenvoice.bundles.format import CodeBundle, read_description
from evenvoice.encoders.windows import SAMPLE_RATE
from evenvoice.errors import UserError
from evenvoice.plugins import load_plugins

if TYPE_CHECKING:
    from evenvoice.bundles.codes import CodeModel
    from evenvoice.bundles.emotion import EmotionModel
    from evenvoice.bundles.feature_model import FeatureModel


@dataclass(frozen=True)
class _Served:
    answer: Callable[[pd.DataFrame, dict[str, Any]], pd.DataFrame]

    def predict(self, inputs: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        from mlflow import MlflowException

        try:
            return self.answer(inputs, params or {})
        except UserError as error:
            # The server passes on the message of this kind of error only.
            raise MlflowException.invalid_parameter_value(str(error)) from error


def _load_pyfunc(path: str, config: dict[str, str] | None = None) -> _Served:
    """MLflow calls this. A code model needs no torch, so each kind imports only its own code."""
    folder, config = Path(path), config or {}
    load_plugins(config.get("plugins", ""))
    if isinstance(bundle := read_description(folder), CodeBundle):
        from evenvoice.bundles.codes import CodeModel

        return _Served(partial(_encode, CodeModel(folder, bundle)))
    if bundle.features:
        from evenvoice.bundles.feature_model import FeatureModel

        return _Served(partial(_rate_features, FeatureModel(folder, bundle, may_use_gpu=True)))
    from evenvoice.bundles.emotion import EmotionModel

    # A server's home may be read-only.
    store = Path(tempfile.gettempdir())
    model = EmotionModel(folder, bundle, store, config.get("frame_encoder"), config.get("speaker_encoder"))
    # A server then says that it is healthy only once its encoder has loaded.
    model.predict(np.sin(np.arange(SAMPLE_RATE) / 10), SAMPLE_RATE, calibrate="none")
    return _Served(partial(_rate, model))


def _rate(model: "EmotionModel", inputs: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
    table = model.predict(
        [_content(audio, row) for row, audio in enumerate(inputs["audio"])],
        window=params.get("window", 0),
        **_options(inputs, params),
    )
    # The server would write NaN, which is not JSON. None becomes null.
    return table.astype(object).where(table.notna(), None) if table.isna().any(axis=None) else table


def _rate_features(model: "FeatureModel", inputs: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
    return model.predict(inputs["features"].tolist(), **_options(inputs, params))


def _options(inputs: pd.DataFrame, params: dict[str, Any]) -> dict[str, Any]:
    given = {f"{name}s": inputs[name].tolist() for name in ("id", "speaker") if name in inputs}
    return given | {"calibrate": params.get("calibrate")}


def _content(audio: object, row: int) -> bytes:
    """Text is base64 and never a path, so a caller cannot name the server's files."""
    # MLflow decodes a request's base64 in some of its layouts, and leaves it as bytes in the others.
    if isinstance(audio, str | bytes):
        with suppress(ValueError):
            return base64.b64decode(audio.strip(), validate=True)
    if not isinstance(audio, bytes | bytearray):
        raise UserError(f"The audio of row {row} must be an audio file's bytes, or those in base64.")
    return bytes(audio)


def _encode(model: "CodeModel", inputs: pd.DataFrame, _: dict[str, Any]) -> pd.DataFrame:
    if len({np.shape(row) for row in inputs["embedding"]}) != 1:
        raise UserError(f"Give one or more embeddings, each of {model.bundle.dimension} numbers.")
    codes = model.encode(np.stack(inputs["embedding"].tolist())).reshape(len(inputs), -1)
    # The signature promises a list of numbers, and a plug-in may give booleans.
    return pd.DataFrame({"code": (codes.astype(int) if codes.dtype == bool else codes).tolist()})
