"""The files that make a bundle an MLflow model. They are plain text and a zip, so MLflow is not imported."""

import io
import json
import platform
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from evenvoice.bundles.format import CARD, DESCRIPTION, WEIGHTS, Bundle, CodeBundle
from evenvoice.codes.space import family_of
from evenvoice.corpora.targets import PREDICTED
from evenvoice.store.digests import digest

CODE = "evenvoice-source.zip"
ALL_FILES = (DESCRIPTION, WEIGHTS, CARD, CODE, "requirements.txt", "conda.yaml", "python_env.yaml", "MLmodel")
LOADER = "evenvoice.runtime.pyfunc"
PACKAGES = (
    "cloudpickle",
    "filelock",
    "hdbscan",
    "huggingface-hub",
    "kaldi-native-fbank",
    "mlflow",
    "numba",
    "numpy",
    "onnxruntime",
    "pandas",
    "peft",
    "psutil",
    "pyarrow",
    "pydantic",
    "python-calamine",
    "pyyaml",
    "rich",
    "safetensors",
    "scikit-learn",
    "scikit-network",
    "scipy",
    "silero-vad",
    "soundfile",
    "soxr",
    "speechbrain",
    "threadpoolctl",
    "torch",
    "transformers",
    "xxhash",
)
"""What loading a model imports. evenvoice itself is not on PyPI, so its source goes with the model."""


def files(bundle: Bundle) -> dict[str, bytes]:
    flavor: dict[str, Any] = {
        "loader_module": LOADER,
        "code": CODE,
        "python_version": platform.python_version(),
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
    }
    if not isinstance(bundle, CodeBundle):
        flavor["config"] = {"frame_encoder": "", "speaker_encoder": "", "plugins": ""}
    elif bundle.plugin:
        flavor["config"] = {"plugins": ""}
    model = {
        "flavors": {"python_function": flavor},
        "mlflow_version": _versions()["mlflow"],
        "model_uuid": digest(bundle.model_dump(mode="json")),
        "signature": {part: json.dumps(columns) for part, columns in _signature(bundle).items()},
    }
    return _environment() | {"MLmodel": _yaml(model)}


def _signature(bundle: Bundle) -> dict[str, list[dict[str, Any]]]:
    def column(name: str, kind: str, required: bool = True) -> dict[str, Any]:
        return {"name": name, "type": kind, "required": required}

    def array(name: str, kind: str, required: bool = True) -> dict[str, Any]:
        return column(name, "array", required) | {"items": {"type": kind}}

    if isinstance(bundle, CodeBundle):
        plugin = bundle.plugin
        gives_floats = plugin.gives_floats if plugin else family_of(bundle.method).stores == "floats"
        outputs = [array("code", "double" if gives_floats else "long")]
        return {"inputs": [array("embedding", "double")], "outputs": outputs}
    inputs = [column("id", "string", required=False), column("speaker", "string", required=False)]
    outputs = [column("id", "string")]
    params: list[dict[str, Any]] = [{"name": "calibrate", "type": "string", "default": "", "shape": None}]
    if bundle.features:
        inputs.insert(0, array("features", "double"))
    else:
        inputs.insert(0, column("audio", "binary"))
        outputs += [column("start", "double"), column("end", "double")]
        params.insert(0, {"name": "window", "type": "double", "default": 0.0, "shape": None})
    for target in bundle.described_targets:
        outputs.append(column(target.name + PREDICTED, "string" if target.classes else "double"))
        outputs += [column(name, "double") for name in target.probability_columns]
    return {"inputs": inputs, "outputs": outputs, "params": params}


@cache
def _versions() -> dict[str, str]:
    # PyPI has no local versions, such as torch's +cu128.
    return {name: metadata.version(name).partition("+")[0] for name in PACKAGES}


@cache
def _environment() -> dict[str, bytes]:
    python, pins = platform.python_version(), [f"{name}=={version}" for name, version in _versions().items()]
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": pins}]}
    virtual = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    return {
        "requirements.txt": "".join(f"{pin}\n" for pin in pins).encode(),
        "conda.yaml": _yaml(conda | {"name": "mlflow-env"}),
        "python_env.yaml": _yaml(virtual),
        CODE: _source(),
    }


def _source() -> bytes:
    """Python imports straight from a zip. Without dates, the same source gives the same bytes."""
    package, content = Path(__file__).parents[1], io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(package.rglob("*.py")):
            name = Path("evenvoice", path.relative_to(package)).as_posix()
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _yaml(content: dict[str, Any]) -> bytes:
    return yaml.safe_dump(content).encode()
