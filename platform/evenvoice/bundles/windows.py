"""From clips to the rows that are encoded: short clips whole, and long recordings in windows."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from evenvoice.corpora import mp3
from evenvoice.corpora.audio import END_TOLERANCE_SECONDS, LONGEST_SECONDS, BadClip, header_seconds
from evenvoice.corpora.manifest import TARGETS
from evenvoice.corpora.sound import Sound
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
    files = _lengths(clips["path"]).loc[clips["path"]]
    length, problem = files["seconds"].to_numpy(float), files["problem"].to_numpy(object, copy=True)
    start, given_end = clips.reindex(columns=["start", "end"]).to_numpy(float).T
    start, end = np.nan_to_num(start), np.where(np.isnan(given_end), length, given_end)
    # A segment beyond its file stays whole, for the reader to refuse with its reason.
    seconds = np.where(end <= length + END_TOLERANCE_SECONDS, end - start, 0).clip(0)
    too_long = seconds > LONGEST_RECORDING_HOURS * 3600
    problem[too_long] = f"the recording lasts over {LONGEST_RECORDING_HOURS} hours; cut it into several files"
    if window is None:
        labelled = clips.reindex(columns=TARGETS).notna().any(axis=1).to_numpy()
        is_cut = seconds > np.where(labelled, LONGEST_SECONDS, LONG_SECONDS)
    else:
        is_cut = seconds > (window or math.inf)
    counts = np.where(is_cut & ~too_long, np.ceil(seconds / (window or WINDOW_SECONDS)), 1).astype(int)

    clip = np.repeat(np.arange(len(clips)), counts)
    place = np.arange(len(clip)) - (counts.cumsum() - counts)[clip]
    is_last = place == counts[clip] - 1
    first, last = ((start[clip] + (seconds / counts)[clip] * at).round(3) for at in (place, place + 1))
    rows = clips.iloc[clip].reset_index(drop=True)
    rows = rows.assign(
        start=np.where(place == 0, start[clip], first),
        end=np.where(is_last, end[clip], last),
        _end=np.where(is_last, given_end[clip], last),
        _seconds=(seconds / counts)[clip],
        _clip=rows["id"],
        _problem=pd.Series(problem[clip], dtype="str"),
    )
    if (is_window := counts[clip] > 1).any():
        windows = rows[is_window]
        rows.loc[is_window, "id"] = windows["id"] + windows["start"].map("@{:09.3f}".format)
    return rows


def _lengths(paths: pd.Series) -> pd.DataFrame:
    unique = paths.unique().tolist()
    tasks = [unique[first : first + _FILES_A_TASK] for first in range(0, len(unique), _FILES_A_TASK)]
    with ThreadPoolExecutor(4) as threads:
        found = [row for rows in threads.map(lambda task: list(map(_length, task)), tasks) for row in rows]
    return pd.DataFrame(found, index=unique, columns=["seconds", "problem"])


def _length(name: str) -> tuple[float, str]:
    path = Path(name)
    try:
        seconds, is_estimate = header_seconds(path)
        if is_estimate:
            guessed = Sound(rate=soundfile.info(path).samplerate, frames=0, blocks=lambda *_: (_ for _ in ()))
            seconds = mp3.with_true_length(path, guessed).frames / guessed.rate
    except BadClip as problem:
        return 0, str(problem)
    except OSError as error:
        return 0, error.strerror or str(error)
    return seconds, ""
