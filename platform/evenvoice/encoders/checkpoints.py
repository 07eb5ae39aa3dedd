"""Which model a name stands for, and where its files are. Imports no torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import huggingface_hub
from huggingface_hub.errors import (
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from pydantic import AfterValidator, Field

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
ONNX = ".onnx"


class FrameShape(NamedTuple):
    depth: int
    """The number of transformer layers. Layers are numbered from 0, their input, to `depth`."""
    width: int


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """A name on the model hub, or an absolute folder. For ONNX, the file's path follows it."""
    revision: str
    """The hub's commit, or a digest of the folder's model files."""
    is_trusted: Annotated[bool, Field(exclude=True), AfterValidator(lambda _: False)] = field(
        default=False, compare=False
    )
    """Whether the user of this job lets the model's own code run. No file records it, or can grant it."""

    @property
    def is_onnx(self) -> bool:
        return self.name.endswith(ONNX)

    def onnx_file(self) -> Path:
        return self.require(_split(self.name)[1])

    def needs_own_code(self) -> bool:
        """A type that transformers knows always runs on that library's code."""
        if "auto_map" not in (config := self.config()):
            return False
        from transformers import CONFIG_MAPPING

        return config["model_type"] not in CONFIG_MAPPING

    def folder(self) -> Path:
        """A folder with the files that loading needs, fetched if the hub's cache lacks them."""
        return self._needed_files()[0].parent

    def config(self) -> dict[str, Any]:
        """The content of config.json; empty for a model that has none."""
        path = None if self.is_onnx else self._find(CONFIG)
        return _read_json(path) if path else {}

    def preprocessor(self) -> dict[str, Any]:
        """How a transformers model wants its audio."""
        content = _read_json(self.require(*PREPROCESSOR))
        return content.get("feature_extractor", content)

    def shape_from(self, depth_key: str, width_key: str) -> FrameShape:
        """The shape that config.json gives under these keys."""
        config = self.config()
        if not all(isinstance(config.get(key), int) for key in (depth_key, width_key)):
            raise UserError(
                f"{CONFIG} of {self.name} must give {depth_key} and {width_key} as whole numbers."
            )
        return FrameShape(config[depth_key], config[width_key])

    def _needed_files(self) -> list[Path]:
        if self.is_onnx:
            return [self.onnx_file()]
        if "model_type" not in self.config():
            return [self.require(SPEECHBRAIN_CONFIG), self.require(SPEECHBRAIN_WEIGHTS)]
        files = [self.require(CONFIG), self.require(*PREPROCESSOR), self.require(*WEIGHTS)]
        if files[-1].suffix == ".json":
            shards = set(_read_json(files[-1]).get("weight_map", {}).values())
            files += [self.require(shard) for shard in sorted(shards)]
        if self.needs_own_code():
            if self.is_trusted and not Path(self.name).is_absolute():
                with _asking_hub(self.name, "the code"):
                    huggingface_hub.snapshot_download(
                        self.name, revision=self.revision, allow_patterns="*.py"
                    )
            files += sorted(files[0].parent.glob("*.py"))
        return files

    def require(self, *alternatives: str) -> Path:
        if path := self._find(*alternatives):
            return path
        raise UserError(f"The model {self.name} has no {' or '.join(alternatives)}. Name a complete model.")

    def _find(self, *alternatives: str) -> Path | None:
        """The first of these files that the model has. One already on disk saves asking the hub."""
        source = _split(self.name)[0] if self.is_onnx else self.name
        if Path(source).is_absolute():
            return next((path for file in alternatives if (path := Path(source, file)).is_file()), None)
        cached = {
            file: huggingface_hub.try_to_load_from_cache(source, file, revision=self.revision)
            for file in alternatives
        }
        if path_in_cache := next((entry for entry in cached.values() if isinstance(entry, str)), None):
            return Path(path_in_cache)
        unknown = (file for file, entry in cached.items() if entry is None)
        return next(filter(None, (_download(source, file, self.revision) for file in unknown)), None)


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
    path = Path(name).expanduser()
    is_onnx, is_local = name.endswith(ONNX), bool(name) and path.exists()
    if is_local and (is_onnx or any((path / file).is_file() for file in (CONFIG, SPEECHBRAIN_CONFIG))):
        # A file in the hub's cache is a link, and only the link has the suffix.
        unpinned = Checkpoint(
            str(path.parent.resolve() / path.name if is_onnx else path.resolve()), revision=""
        )
        files = unpinned._needed_files()
        content = [(ONNX if is_onnx else file.name, file_digest(file)) for file in files]
        return replace(unpinned, revision=digest(content))
    if is_local:
        return _only_onnx(name, [file.name for file in path.glob("*")])
    if path.is_absolute() or name.startswith(".") or (is_onnx and name.count("/") < 2):
        kind = "file" if is_onnx else "folder"
        raise UserError(f"The model {kind} {name} does not exist. Give a {kind} or a name on the model hub.")
    if is_onnx:
        repository, file = _split(name)
        if not (found := _download(repository, file)):
            raise UserError(f"{repository} on the model hub has no file {file}.")
        return Checkpoint(name, revision=found.parents[file.count("/")].name)
    if found := _download(name, CONFIG) or _download(name, SPEECHBRAIN_CONFIG):
        return Checkpoint(name, revision=found.parent.name)
    with _asking_hub(name, "the list of files"):
        names = huggingface_hub.list_repo_files(name)
    return _only_onnx(name, names)


def _only_onnx(name: str, files: list[str]) -> Checkpoint:
    match sorted(f"{name}/{file}" for file in files if file.endswith(ONNX)):
        case [only]:
            return _pinned(only)
        case [first, *others]:
            raise UserError(f"{name} has {len(others) + 1} ONNX files. Name one, such as {first}.")
    raise UserError(
        f"{name} has neither {CONFIG} nor {SPEECHBRAIN_CONFIG}, and no ONNX file. "
        "Name a model of transformers or SpeechBrain, or an ONNX speaker encoder."
    )


def _split(name: str) -> tuple[str, str]:
    """An ONNX model's folder or repository, and its file there."""
    if (path := Path(name)).is_absolute():
        return str(path.parent), path.name
    owner, repository, file = name.split("/", 2)
    return f"{owner}/{repository}", file


def _download(name: str, file: str, revision: str | None = None) -> Path | None:
    with _asking_hub(name, file), suppress(RemoteEntryNotFoundError):
        return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))
    return None


@contextmanager
def _asking_hub(name: str, wanted: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client lets its transport's own errors through.
        # Its own text for a file that it could not fetch blames the connection, whatever the hub answered.
        cause = error.__cause__ if isinstance(error, LocalEntryNotFoundError) else None
        reason = str(cause or error).strip().partition("\n")[0]
        is_misnamed = isinstance(error, HFValidationError | RepositoryNotFoundError | RevisionNotFoundError)
        raise (UserError if is_misnamed else Outage)(
            f"Cannot get {wanted} of the model {name} from the model hub or its cache: {reason}\n"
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
