"""Building a SpeechBrain speaker model from its files.

SpeechBrain's own loader runs whatever hyperparams.yaml names, and fetches weights from wherever it points.
This one builds only the classes below, from the checkpoint's own folder.
"""

import importlib
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml

from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.encoders.checkpoints import SPEECHBRAIN_CONFIG, SPEECHBRAIN_WEIGHTS
from evenvoice.errors import UserError

KNOWN_CLASSES = (
    "speechbrain.lobes.features.Fbank",
    "speechbrain.processing.features.InputNormalization",
    "speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN",
    "speechbrain.lobes.models.Xvector.Xvector",
    "torch.nn.ReLU",
    "torch.nn.LeakyReLU",
)


class SpeechBrainModules(NamedTuple):
    compute_features: Any
    mean_var_norm: Any
    embedding_model: Any


def load_modules(folder: Path) -> SpeechBrainModules:
    config, weights = folder / SPEECHBRAIN_CONFIG, folder / SPEECHBRAIN_WEIGHTS
    try:
        _import_speechbrain()
        entries = _children(yaml.compose(config.read_bytes(), yaml.SafeLoader))
        named = _children(entries["modules"])
        modules = SpeechBrainModules(
            *(_build(named[key], entries).eval() for key in SpeechBrainModules._fields)
        )
    except ImportError as error:
        raise UserError(
            f"The model in {folder} needs SpeechBrain, which failed to import: {error}"
        ) from error
    except (yaml.YAMLError, AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise UserError(
            f"{config} does not describe a SpeechBrain ECAPA or x-vector model ({error!r}). Name another."
        ) from error
    if (rate := modules.compute_features.compute_STFT.sample_rate) != SAMPLE_RATE:
        raise UserError(f"The model in {folder} takes {rate} Hz audio. Name a model for {SAMPLE_RATE} Hz.")
    if getattr(modules.mean_var_norm, "norm_type", None) != "sentence":
        raise UserError(f"{config} must normalise each clip alone: give mean_var_norm `norm_type: sentence`.")
    try:
        modules.embedding_model.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    except Exception as error:  # A damaged pickle can fail in any way.
        raise UserError(f"{weights} is damaged or does not fit {config.name}. Download it again.") from error
    modules.embedding_model.requires_grad_(False)
    return modules


def _import_speechbrain() -> None:
    """Without its effects on the whole process."""
    # It lowers the GPU's precision, which would change frame features.
    allowed = torch.backends.cuda.matmul.allow_tf32
    importlib.import_module("speechbrain")
    torch.backends.cuda.matmul.allow_tf32 = allowed
    # Its stand-ins for renamed modules raise ImportError in any tool that reads every module's `__file__`.
    stand_in = pkgutil.resolve_name("speechbrain.utils.importutils.DeprecatedModuleRedirect")
    for name in [name for name, module in sys.modules.copy().items() if type(module) is stand_in]:
        del sys.modules[name]


def _children(mapping: Any) -> dict[str, yaml.Node]:
    return {key.value: value for key, value in mapping.value}


def _build(node: yaml.Node, entries: dict[str, yaml.Node]) -> Any:
    if node.tag == "!ref" and (reference := re.fullmatch(r"<(\w+)>", node.value)):
        return _build(entries[reference[1]], entries)
    action, _, class_name = node.tag.partition(":")
    if action == "!name" and class_name in KNOWN_CLASSES and not node.value:
        return pkgutil.resolve_name(class_name)
    if action == "!new" and class_name in KNOWN_CLASSES:
        arguments = {key: _build(value, entries) for key, value in _children(node).items()}
        return pkgutil.resolve_name(class_name)(**arguments)
    if node.tag.startswith("!"):
        raise ValueError(f"{node.tag} on line {node.start_mark.line + 1} is not supported")
    if isinstance(node, yaml.SequenceNode):
        return [_build(item, entries) for item in node.value]
    return yaml.constructor.SafeConstructor().construct_object(node, deep=True)
