"""Which model a name stands for, and where its files are. Imports neither torch nor transformers."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
from huggingface_hub.errors import (
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from evenvoice.errors import Outage, UserError
from evenvoice.store.digests import digest, file_digest

CONFIG = "config.json"
PREPROCESSOR = ("preprocessor_config.json", "processor_config.json")
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
SPEECHBRAIN_CONFIG = "hyperparams.yaml"
SPEECHBRAIN_WEIGHTS = "embedding_model.ckpt"


class FrameShape(NamedTuple):
    depth: int
    """The number of transformer layers. Layers are numbered from 0, their input, to `depth`."""
    width: int


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """A name on the model hub, or an absolute folder."""
    revision: str
    """The hub's commit, or a digest of the folder's model files."""

    def folder(self) -> Path:
        """A folder with the files that loading needs, fetched if the hub's cache lacks them."""
        return self._needed_files()[0].parent

    def config(self) -> dict[str, Any]:
        """The content of config.json; empty for a model that has none."""
        path = self._find(CONFIG)
        return _read_json(path) if path else {}

    def preprocessor(self) -> dict[str, Any]:
        """How a transformers model wants its audio."""
        content = _read_json(self.require(*PREPROCESSOR))
        return content.get("feature_extractor", content)

    def shape_from(self, depth_key: str, width_key: str) -> FrameShape:
        """The shape that config.json gives under these keys."""
        config = self.config()
        if config.get("add_adapter") or config.get("adapter_attn_dim"):
            raise UserError(f"{self.name} has adapter layers, which are not supported. Name its base model.")
        if not all(isinstance(config.get(key), int) for key in (depth_key, width_key)):
            raise UserError(
                f"{CONFIG} of {self.name} must give {depth_key} and {width_key} as whole numbers."
            )
        return FrameShape(config[depth_key], config[width_key])

    def _needed_files(self) -> list[Path]:
        if "model_type" not in self.config():
            return [self.require(SPEECHBRAIN_CONFIG), self.require(SPEECHBRAIN_WEIGHTS)]
        files = [self.require(CONFIG), self.require(*PREPROCESSOR), self.require(*WEIGHTS)]
        if files[-1].suffix == ".json":
            shards = set(_read_json(files[-1]).get("weight_map", {}).values())
            files += [self.require(shard) for shard in sorted(shards)]
        return files

    def require(self, *alternatives: str) -> Path:
        if path := self._find(*alternatives):
            return path
        raise UserError(f"The model {self.name} has no {' or '.join(alternatives)}. Name a complete model.")

    def _find(self, *alternatives: str) -> Path | None:
        """The first of these files that the model has. One already on disk saves asking the hub."""
        if Path(self.name).is_absolute():
            return next((path for file in alternatives if (path := Path(self.name, file)).is_file()), None)
        cached = {
            file: huggingface_hub.try_to_load_from_cache(self.name, file, revision=self.revision)
            for file in alternatives
        }
        if path_in_cache := next((entry for entry in cached.values() if isinstance(entry, str)), None):
            return Path(path_in_cache)
        unknown = (file for file, entry in cached.items() if entry is None)
        return next(filter(None, (_download(self.name, file, self.revision) for file in unknown)), None)


def locate(name: str, setting: str | None = None) -> Checkpoint:
    """Pin a folder to its content, or a hub name to its newest commit (offline, the cached one).

    `setting` is the key or option that chooses this model, for the message if it cannot be had.
    """
    try:
        return _pinned(name)
    except UserError as error:
        if not setting:
            raise
        raise type(error)(f"{error} The model is chosen with {setting}=NAME_OR_FOLDER.") from error


def _pinned(name: str) -> Checkpoint:
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        unpinned = Checkpoint(str(folder.resolve()), revision="")
        if unpinned._find(CONFIG, SPEECHBRAIN_CONFIG):
            content = [(path.name, file_digest(path)) for path in unpinned._needed_files()]
            return replace(unpinned, revision=digest(content))
    elif folder.is_absolute() or name.startswith("."):
        raise UserError(f"The model folder {name} does not exist. Give a folder or a name on the model hub.")
    elif path := _download(name, CONFIG) or _download(name, SPEECHBRAIN_CONFIG):
        return Checkpoint(name, revision=path.parent.name)
    raise UserError(
        f"{name} has neither {CONFIG} nor {SPEECHBRAIN_CONFIG}. Name a transformers or SpeechBrain model."
    )


def _download(name: str, file: str, revision: str | None = None) -> Path | None:
    try:
        return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The hub's client lets its transport's own errors through.
        # Its own text for a file that it could not fetch blames the connection, whatever the hub answered.
        cause = error.__cause__ if isinstance(error, LocalEntryNotFoundError) else None
        reason = str(cause or error).strip().partition("\n")[0]
        is_misnamed = isinstance(error, HFValidationError | RepositoryNotFoundError | RevisionNotFoundError)
        raise (UserError if is_misnamed else Outage)(
            f"Cannot get {file} of the model {name} from the model hub or its cache: {reason}\n"
            "Check the name and the connection, set HF_TOKEN for a private model, or give a model folder."
        ) from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Save or download the model again.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object. Save or download the model again.")
    return content
