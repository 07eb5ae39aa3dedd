"""From what a user names, a folder, an exported file or an MLflow address, to a loaded model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evenvoice.bundles.best_model import find_bundle
from evenvoice.bundles.embedder import Embedder
from evenvoice.bundles.emotion import EmotionModel
from evenvoice.bundles.feature_model import FeatureModel
from evenvoice.bundles.format import CodeBundle, EmotionBundle, read_description
from evenvoice.config.options import Options
from evenvoice.errors import UserError
from evenvoice.runtime.mlflow.registry import downloaded, is_address

log = logging.getLogger(__name__)


def is_export(model: str | Path) -> bool:
    return Path(model).suffix.lower() == ".onnx" and not (is_address(model) or absolute(model).is_dir())


def emotion_bundle(folder: Path, model: str | Path) -> EmotionBundle:
    if isinstance(bundle := read_description(folder), CodeBundle):
        raise UserError(f"{model} codes speaker embeddings, and predicts no emotion. Give an emotion model.")
    _warn_if_synthetic(bundle)
    return bundle


def _warn_if_synthetic(bundle: EmotionBundle) -> None:
    if bundle.synthetic:
        log.warning("%s was trained on synthetic speech. It says nothing about real voices.", bundle.name)


def load(model: str | Path, options: Options, to_calibrate: bool) -> EmotionModel | FeatureModel:
    if is_export(model):
        from evenvoice.export.model import ExportedModel

        if options.ray or options.frame_encoder or options.precision not in (None, "auto", "fp32"):
            raise UserError(
                "An exported model runs its own encoder, in fp32 and in this process. "
                "For ray.*, encoder.frames or encoder.precision, give the model's folder."
            )
        exported = ExportedModel(absolute(model), Embedder(options.store, named=options.speaker_encoder))
        _warn_if_synthetic(exported.bundle)
        return exported
    with on_disk(model) as source:
        folder = find_bundle(source, to_calibrate)
        bundle = emotion_bundle(folder, model)
        if bundle.features:
            return FeatureModel(folder, bundle, options.may_use_gpu)
        encoders = options.frame_encoder, options.speaker_encoder
        return EmotionModel(
            folder,
            bundle,
            options.store,
            *encoders,
            options.precision,
            options.may_use_gpu,
            options.trusts_code,
        )


@contextmanager
def on_disk(model: str | Path) -> Iterator[Path]:
    """A model reads its files when it is made, so a download need not outlast that."""
    if not is_address(model):
        yield absolute(model)
        return
    with downloaded(str(model)) as folder:
        bundle = read_description(folder)
        log.info("%s is %s, from trial %s.", model, bundle.name, bundle.trial)
        yield folder


def absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()
