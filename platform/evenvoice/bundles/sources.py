"""Audio that a program holds, as clips. It takes the same way as a file, through the same checks."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from evenvoice.errors import UserError

Audio = str | os.PathLike | bytes | np.ndarray
"""A file's path, a file's content, or samples: frames, or frames × channels."""

_MOST_CHANNELS = 64


@contextmanager
def as_clips(audio: Sequence[Audio], sample_rate: int | None) -> Iterator[pd.DataFrame]:
    """A row each, in order. The id of a path is that path, and of anything else its position."""
    with tempfile.TemporaryDirectory() as folder:
        rows = []
        for position, source in enumerate(audio):
            if isinstance(source, str | os.PathLike):
                rows.append((os.fspath(source), str(Path(source).expanduser().absolute())))
                continue
            path = Path(folder, str(position))
            if isinstance(source, bytes):
                path.write_bytes(source)
            else:
                _write_samples(np.asarray(source), sample_rate, path)
            rows.append((path.name, str(path)))
        yield pd.DataFrame(rows, columns=["id", "path"], dtype="str")


def _write_samples(samples: np.ndarray, rate: int | None, path: Path) -> None:
    if not rate or rate < 0 or rate != int(rate):
        raise UserError("Samples need their sample_rate, in whole Hz, such as sample_rate=16000.")
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and not 0 < samples.shape[1] <= _MOST_CHANNELS):
        raise UserError(f"Clip {path.name} has the shape {samples.shape}. Give frames, or frames × channels.")
    if samples.dtype == np.int16:
        samples = samples / 2**15
    elif samples.dtype.kind != "f":
        raise UserError(f"Clip {path.name} holds {samples.dtype}. Give floats in [-1, 1], or int16.")
    soundfile.write(path, samples.astype(np.float32, copy=False), int(rate), "FLOAT", format="W64")
