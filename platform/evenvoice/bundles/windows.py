"""From clips to the rows that are encoded: short clips whole, and long recordings in windows."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from evenvoice.bundles.format import Lengths
from evenvoice.corpora.audio import END_TOLERANCE_SECONDS, LONGEST_SECONDS, BadClip, exact_seconds
from evenvoice.corpora.labels import label_columns
from evenvoice.corpora.manifest import CHANNEL
from evenvoice.corpora.pauses import cuts_at_pauses
from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.errors import UserError
from evenvoice.extraction.copies import Repetition
from evenvoice.locations import located
from evenvoice.object_storage import REQUESTS_AT_ONCE, is_url
from evenvoice.progress import progress_if_slow

LONG_SECONDS, WINDOW_SECONDS, SHORTEST_WINDOW = 30, 10, 0.5
LONGEST_RECORDING_HOURS = 24
_FILES_A_TASK = 256


def require_window(window: float | None) -> None:
    if window and not SHORTEST_WINDOW <= window <= LONGEST_SECONDS:
        raise UserError(
            f"A window of {window:g} s is out of range. "
            f"Give {SHORTEST_WINDOW} to {LONGEST_SECONDS} seconds, or 0 for whole clips."
        )


def in_windows(
    clips: pd.DataFrame, window: float | None, trained: Lengths | None = None, targets: Sequence[str] = ()
) -> pd.DataFrame:
    """A row a window, with `start` and `end`, its clip's id in `_clip`, and any `_problem` with its file.

    With `window`, a clip's windows are equally long, and at most that. By default a labelled clip stays
    whole, as in a sweep, and a long unlabelled one is cut at pauses, to about the `trained` length.
    `_end` is empty for a file's own end. `targets` names further columns of labels.
    """
    length, problem = _lengths(clips["path"].tolist())
    start, given_end = (_numbers(clips, name) for name in ("start", "end"))
    start, end = np.nan_to_num(start), np.where(np.isnan(given_end), length, given_end)
    # A segment beyond its file stays whole, for the reader to refuse with its reason.
    seconds = np.where(end <= length + END_TOLERANCE_SECONDS, end - start, 0).clip(0)
    too_long = seconds > LONGEST_RECORDING_HOURS * 3600
    problem[too_long] = f"the recording lasts over {LONGEST_RECORDING_HOURS} hours; cut it into several files"
    if window is None:
        labelled = clips.filter([*label_columns(clips), *targets]).notna().any(axis=1).to_numpy()
        long = max(LONG_SECONDS, trained.longest if trained else 0)
        is_cut = (seconds > np.where(labelled, LONGEST_SECONDS, long)) & ~too_long
    else:
        is_cut = (seconds > (window or math.inf)) & ~too_long
    own = {"start": start, "end": end, "_clip": clips["id"].array, "_end": given_end}
    columns = {name: clips[name].array for name in clips} | own | {"_seconds": seconds, "_problem": problem}
    if window is None and trained:
        cuts = _cuts_at_pauses(columns, is_cut, trained)
    else:
        cuts = {
            at: _even_cuts(start[at], seconds[at], window or WINDOW_SECONDS)
            for at in np.flatnonzero(is_cut).tolist()
        }
    windows, clip = _cut(columns, cuts)
    ids, is_window = windows["id"].to_numpy(object, copy=True), is_cut[clip]
    starts = windows["start"][is_window]
    ids[is_window] = [f"{name}@{at:09.3f}" for name, at in zip(ids[is_window], starts, strict=True)]
    return pd.DataFrame(windows | {"id": ids})


def in_parts(rows: pd.DataFrame, trained: Lengths) -> pd.DataFrame:
    """Rows from `in_windows`, cut where they are too long for a model and repeated where they are too short.

    `_row` has the place of each part's row.
    """
    columns = {name: rows[name].array for name in rows}
    # In samples, because a difference of times that should equal a limit may fall on either side of it.
    shortest, longest = (round(limit * SAMPLE_RATE) for limit in (trained.shortest, trained.longest))
    is_cut = ((rows["_seconds"] * SAMPLE_RATE).round().gt(longest) & rows["_problem"].eq("")).to_numpy()
    parts, row = _cut(columns, _cuts_at_pauses(columns, is_cut, trained))
    repetitions = [
        Repetition(math.ceil(shortest / own), 0) if 0 < own < shortest else None
        for own in (parts["_seconds"] * SAMPLE_RATE).round()
    ]
    return pd.DataFrame(parts | {"_row": row, "_repetition": repetitions})


def _even_cuts(start: float, seconds: float, window: float) -> np.ndarray:
    count = math.ceil(seconds / window)
    return (start + seconds / count * np.arange(1, count)).round(3)


def _cuts_at_pauses(columns: dict[str, Any], is_cut: np.ndarray, trained: Lengths) -> dict[int, np.ndarray]:
    def find(row: int) -> np.ndarray:
        path, start, seconds = (columns[name][row] for name in ("path", "start", "_seconds"))
        channel = int(columns[CHANNEL][row]) if CHANNEL in columns and columns[CHANNEL][row] > 0 else None
        return cuts_at_pauses(located(path), start, seconds, channel, trained.typical, trained.longest)

    rows, cuts = np.flatnonzero(is_cut).tolist(), {}
    with ThreadPoolExecutor(4) as threads, progress_if_slow("Finding pauses", len(rows)) as show:
        for row, found in zip(rows, threads.map(find, rows), strict=True):
            cuts[row] = found
            show(len(cuts))
    return cuts


def _cut(columns: dict[str, Any], cuts: dict[int, np.ndarray]) -> tuple[dict[str, Any], np.ndarray]:
    """The columns with some rows cut at these times, and the row that each piece is from."""
    counts = np.ones(len(columns["id"]), int)
    counts[list(cuts)] = [len(times) + 1 for times in cuts.values()]
    row, times = np.repeat(np.arange(len(counts)), counts), np.concatenate([[], *cuts.values()])
    pieces, before = (
        {name: column[row] for name, column in columns.items()},
        np.flatnonzero(row[:-1] == row[1:]),
    )
    pieces |= {name: np.array(pieces[name], float) for name in ("start", "end", "_end")}
    pieces["end"][before] = pieces["_end"][before] = pieces["start"][before + 1] = times
    seconds = np.where(counts[row] > 1, pieces["end"] - pieces["start"], pieces["_seconds"])
    return pieces | {"_seconds": seconds}, row


def _numbers(clips: pd.DataFrame, column: str) -> np.ndarray:
    return clips[column].to_numpy(float) if column in clips else np.full(len(clips), np.nan)


def _lengths(paths: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each file's seconds, and its problem or ""."""
    unique = list(dict.fromkeys(paths))
    size, at_once = (1, REQUESTS_AT_ONCE) if any(map(is_url, unique)) else (_FILES_A_TASK, 4)
    tasks = [unique[first : first + size] for first in range(0, len(unique), size)]
    with ThreadPoolExecutor(at_once) as threads:
        done = threads.map(lambda task: {path: _length(path) for path in task}, tasks)
        found = {path: length for part in done for path, length in part.items()}
    seconds, problems = zip(*map(found.__getitem__, paths), strict=True)
    return np.array(seconds, float), np.array(problems, object)


def _length(name: str) -> tuple[float, str]:
    try:
        return exact_seconds(located(name)), ""
    except BadClip as problem:
        return 0, str(problem)
    except OSError as error:
        return 0, error.strerror or str(error)
