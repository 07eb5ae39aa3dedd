"""A pack's state between two epochs, in one safetensors file."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from evenvoice.store.atomic import write_bytes
from evenvoice.store.digests import digest

FORMAT = "1"


@dataclass(frozen=True)
class State:
    record: dict[str, Any]
    """Whatever is no array, as JSON."""
    arrays: dict[str, np.ndarray]

    def under(self, prefix: str) -> dict[str, np.ndarray]:
        return {
            name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)
        }


class Checkpoint:
    def __init__(self, path: Path, seconds_between: float) -> None:
        self._path, self._seconds_between = path, seconds_between
        self._last_save = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._last_save >= self._seconds_between

    def save(self, state: State) -> None:
        arrays = {name: np.array(array, order="C", copy=None) for name, array in state.arrays.items()}
        record = json.dumps(state.record)
        metadata = {"format": FORMAT, "record": record, "checksum": _checksum(record, arrays)}
        write_bytes(self._path, safetensors.numpy.save(arrays, metadata))
        self._last_save = time.monotonic()

    def load(self) -> State | None:
        """None if the file is missing, damaged or in another format. The pack then starts again."""
        with (
            suppress(FileNotFoundError, safetensors.SafetensorError, KeyError, TypeError),
            safetensors.safe_open(self._path, "numpy") as file,
        ):
            metadata, names = file.metadata(), file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
            if (metadata["format"], metadata["checksum"]) == (FORMAT, _checksum(metadata["record"], arrays)):
                return State(json.loads(metadata["record"]), arrays)
        return None


def _checksum(record: str, arrays: dict[str, np.ndarray]) -> str:
    return digest(record, sorted(arrays), *(arrays[name] for name in sorted(arrays)))
