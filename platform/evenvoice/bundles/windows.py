"""From clips to the rows that are encoded: short clips whole, and long recordings in windows."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.corpora.audio import END_TOLERANCE_SECONDS, LONGEST_SECONDS, BadClip, exact_seconds
from evenvoice.corpora.manifest import TARGETS
from evenvoice.errors import UserError

LONG_SECONDS, WINDOW_SECONDS, SHORTEST_WINDOW = 30, 10, 0.5
LONGEST_RECORDING_HOURS = 24
_FILES_A_TASK = 256


def require_window(window: float | None) -> None:
    if window and not SHORTEST_WINDOW <= window <= LONGEST_SECONDS:
        raise UserError(
            f"A window of {window:g} s is out of range. "
            f"Give {SHORTEST_WINDOW} to {LONGEST_SECONDS} seconds, or 0 for whole clips."
        )


def in_windows(clips: pd.DataFrame, window: float | None) -> pd.DataFrame:
    """A row a window, with `start` and `end`, its clip's id in `_clip`, and any `_problem` with its file.

    A clip's windows are equally long, and at most `window` seconds. By default a labelled clip stays whole,
    as in a sweep, and other clips are cut only if they are long. `_end` is empty for a file's own end.
    """
    length, problem = _lengths(clips["path"].tolist())
    start, given_end = (_numbers(clips, name) for name in ("start", "end"))
    start, end = np.nan_to_num(start), np.where(np.isnan(given_end), length, given_end)
    # A segment beyond its file stays whole, for the reader to refuse with its reason.
    seconds = np.where(end <= length + END_TOLERANCE_SECONDS, end - start, 0).clip(0)
    too_long = seconds > LONGEST_RECORDING_HOURS * 3600
    problem[too_long] = f"the recording lasts over {LONGEST_RECORDING_HOURS} hours; cut it into several files"
    if window is None:
        labelled = np.isfinite([_numbers(clips, target) for target in TARGETS]).any(axis=0)
        is_cut = seconds > np.where(labelled, LONGEST_SECONDS, LONG_SECONDS)
    else:
        is_cut = seconds > (window or math.inf)
    counts = np.where(is_cut & ~too_long, np.ceil(seconds / (window or WINDOW_SECONDS)), 1).astype(int)

    clip = np.repeat(np.arange(len(clips)), counts)
    place = np.arange(len(clip)) - (counts.cumsum() - counts)[clip]
    is_last = place == counts[clip] - 1
    first, last = ((start[clip] + (seconds / counts)[clip] * at).round(3) for at in (place, place + 1))
    first, columns = (
        np.where(place == 0, start[clip], first),
        {name: clips[name].array[clip] for name in clips},
    )
    ids = columns["id"].to_numpy(object, copy=True)
    is_window = counts[clip] > 1
    ids[is_window] = [f"{name}@{at:09.3f}" for name, at in zip(ids[is_window], first[is_window], strict=True)]
    own = {"id": ids, "start": first, "end": np.where(is_last, end[clip], last), "_clip": columns["id"]}
    own |= {"_end": np.where(is_last, given_end[clip], last), "_seconds": (seconds / counts)[clip]}
    return pd.DataFrame(columns | own | {"_problem": problem[clip]})


def _numbers(clips: pd.DataFrame, column: str) -> np.ndarray:
    return clips[column].to_numpy(float) if column in clips else np.full(len(clips), np.nan)


def _lengths(paths: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each file's seconds, and its problem or ""."""
    unique = list(dict.fromkeys(paths))
    tasks = [unique[first : first + _FILES_A_TASK] for first in range(0, len(unique), _FILES_A_TASK)]
    with ThreadPoolExecutor(4) as threads:
        done = threads.map(lambda task: {path: _length(path) for path in task}, tasks)
        found = {path: length for part in done for path, length in part.items()}
    seconds, problems = zip(*map(found.__getitem__, paths), strict=True)
    return np.array(seconds, float), np.array(problems, object)


def _length(name: str) -> tuple[float, str]:
    try:
        return exact_seconds(Path(name)), ""
    except BadClip as problem:
        return 0, str(problem)
    except OSError as error:
        return 0, error.strerror or str(error)
