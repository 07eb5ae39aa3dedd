"""Short names for content, under which every stage files its results."""

import hashlib
import json
from pathlib import Path

import numpy as np
import xxhash


def digest(*parts: object) -> str:
    """Name arrays and JSON values by their content."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(part.tobytes())
        else:
            value = part.tolist() if isinstance(part, np.ndarray) else part
            hasher.update(json.dumps([value], sort_keys=True).encode())
    return hasher.hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
