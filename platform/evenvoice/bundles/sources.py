"""Audio that a program holds, as clips. It takes the same way as a file, through the same checks."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from evenvoice.corpora.files import as_on_disk
from evenvoice.corpora.pipes import is_pipe, save_pipe
from evenvoice.errors import UserError
from evenvoice.locations import located

Audio = str | os.PathLike | bytes | np.ndarray
"""A file's path, a file's content, or samples: frames, or frames × channels. Axes of size 1 are ignored."""

_MOST_CHANNELS = 64


def listed(audio: Audio | Iterable[Audio]) -> list[Audio]:
    """One clip or several as a list. An array of numbers is one clip, and one of paths is several."""
    if isinstance(audio, pd.DataFrame):
        raise UserError(
            "A model takes audio, such as a DataFrame's column of paths. "
            "Give a whole table of clips to `prediction.predict`."
        )
    is_column = isinstance(audio, pd.Series | pd.Index | np.ndarray) and audio.dtype.kind in "OUT"
    if is_column and len(empty := np.flatnonzero(pd.isna(np.asarray(audio, object)))):
        raise UserError(f"Clip {empty[0]} is empty. Give a path in every row, or drop the row.")
    is_several = is_column or (isinstance(audio, Sequence) and not isinstance(audio, Audio))
    return list(audio) if is_several else [audio]  # type: ignore[arg-type, list-item]


def default_ids(audio: Sequence[Audio]) -> list[str]:
    """A path itself, and for anything else its position."""
    return [str(one if isinstance(one, str | os.PathLike) else at) for at, one in enumerate(audio)]


@contextmanager
def as_clips(audio: Sequence[Audio], sample_rate: int | None) -> Iterator[pd.DataFrame]:
    """A row each, with its position as its id."""
    with tempfile.TemporaryDirectory() as folder:
        ids = list(map(str, range(len(audio))))
        paths = [_file(one, sample_rate, Path(folder, at)) for at, one in zip(ids, audio, strict=True)]
        yield pd.DataFrame({"id": ids, "path": list(map(str, paths))})


def _file(source: Audio, sample_rate: int | None, spare: Path) -> Path:
    if isinstance(source, str | os.PathLike):
        path = as_on_disk(located(source).absolute())
        return save_pipe(path, spare) if is_pipe(path) else path
    if isinstance(source, bytes):
        spare.write_bytes(source)
    else:
        _write_samples(np.asarray(source), sample_rate, spare)
    return spare


def _write_samples(given: np.ndarray, rate: int | None, path: Path) -> None:
    if not rate or rate < 0 or rate != int(rate):
        raise UserError("Samples need their sample_rate, in whole Hz, such as sample_rate=16000.")
    samples = given.squeeze() if given.size > 1 else given.ravel()
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and not 0 < samples.shape[1] <= _MOST_CHANNELS):
        raise UserError(
            f"Clip {path.name} has the shape {given.shape}. Give frames, or frames × channels: "
            "transpose an array of channels × frames, and give several clips as a list."
        )
    if samples.dtype == np.int16:
        samples = samples / 2**15
    elif samples.dtype.kind != "f":
        raise UserError(f"Clip {path.name} holds {samples.dtype}. Give floats in [-1, 1], or int16.")
    soundfile.write(path, samples.astype(np.float32, copy=False), int(rate), "FLOAT", format="W64")
