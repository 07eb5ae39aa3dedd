"""From clips to the rows that are encoded: short clips whole, and long recordings in spans or windows."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evenvoice.bundles.format import Lengths
from evenvoice.corpora.audio import (
    END_TOLERANCE_SECONDS,
    LONGEST_SECONDS,
    SHORTEST_SECONDS,
    BadClip,
    exact_seconds,
)
from evenvoice.corpora.labels import label_columns
from evenvoice.corpora.manifest import CHANNEL
from evenvoice.corpora.pauses import cuts_at_pauses
from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.corpora.sound import NO_SPEECH
from evenvoice.corpora.speech import Activity, activity
from evenvoice.errors import UserError
from evenvoice.extraction.copies import Repetition
from evenvoice.locations import located
from evenvoice.object_storage import REQUESTS_AT_ONCE, is_url
from evenvoice.progress import progress_if_slow

LONG_SECONDS, SHORTEST_WINDOW = 30, 0.5
MARGINS, MARGIN_SECONDS = ("_lead", "_tail"), 0.3
LONGEST_RECORDING_HOURS = 24
_FILES_A_TASK = 256


def require_window(window: float | None) -> None:
    if window and not SHORTEST_WINDOW <= window <= LONGEST_SECONDS:
        raise UserError(
            f"A window of {window:g} s is out of range. "
            f"Give {SHORTEST_WINDOW} to {LONGEST_SECONDS} seconds, or 0 for whole clips."
        )


class Recording(NamedTuple):
    """What finding the spans of a row from `whole_clips` takes."""

    name: str
    file: str
    start: float
    seconds: float
    channel: int | None
    is_to_its_end: bool

    @property
    def path(self) -> Path:
        return located(self.file)

    def activity(self) -> Activity:
        return activity(self.path, self.start, self.seconds, self.channel)


def whole_clips(clips: pd.DataFrame) -> pd.DataFrame:
    """A row a clip, with `start`, `end`, `_seconds`, its id in `_clip`, and any `_problem` with its file.

    `_end` is empty for a file's own end. `_recording` is what users call the clip: by default its id.
    """
    length, problem = _lengths(clips["path"].tolist())
    start, given_end = (_numbers(clips, name) for name in ("start", "end"))
    start, end = np.nan_to_num(start), np.where(np.isnan(given_end), length, given_end)
    # A segment beyond its file stays whole, for the reader to refuse with its reason.
    seconds = np.where(end <= length + END_TOLERANCE_SECONDS, end - start, 0).clip(0)
    too_long = seconds > LONGEST_RECORDING_HOURS * 3600
    problem[too_long] = f"the recording lasts over {LONGEST_RECORDING_HOURS} hours; cut it into several files"
    own = {"start": start, "end": end, "_clip": clips["id"].array, "_end": given_end, "_seconds": seconds}
    given = {name: clips[name].array for name in clips}
    return pd.DataFrame({"_recording": clips["id"].array} | given | own | {"_problem": problem})


def in_windows(
    rows: pd.DataFrame, window: float | None, trained: Lengths | None = None, targets: Sequence[str] = ()
) -> pd.DataFrame:
    """Rows from `whole_clips`, with the long ones cut.

    With `window`, a row's windows are equally long, and at most that. By default a long clip without labels
    is cut at its pauses. One with labels stays whole, as in a sweep, unless it is too long to read, and so
    does every clip where no model is `trained`. `targets` names further columns of labels.
    """
    seconds = rows["_seconds"].to_numpy()
    if window is None:
        is_long = seconds > (max(LONG_SECONDS, trained.longest) if trained else LONGEST_SECONDS)
        if is_long.any():
            is_long &= rows.filter([*label_columns(rows), *targets]).isna().all(axis=1).to_numpy()
        return at_pauses(rows, is_long | (seconds > LONGEST_SECONDS), trained)
    if not (is_cut := (seconds > (window or math.inf)) & (rows["_problem"].to_numpy() == "")).any():
        return rows
    cuts = {
        at: _even_cuts(rows["start"].to_numpy()[at], seconds[at], window)
        for at in np.flatnonzero(is_cut).tolist()
    }
    windows, row = _cut({name: rows[name].array for name in rows}, cuts)
    return _with_own_ids(pd.DataFrame(windows), is_cut[row])


def at_pauses(rows: pd.DataFrame, is_cut: np.ndarray, trained: Lengths | None) -> pd.DataFrame:
    """A row for each stretch of speech. One that is too long for the model is cut at its quietest moments."""

    def speech(recording: Recording) -> pd.DataFrame:
        spans: list[tuple[float, float]] = []
        for start, end in recording.activity().stretches():
            cuts = np.empty(0)
            if trained and end - start > trained.longest:
                lengths = trained.typical, trained.longest
                cuts = cuts_at_pauses(recording.path, start, end - start, recording.channel, *lengths)
            spans += pairwise([start, *cuts, end])
        return spans_of(np.reshape(spans, (-1, 2)))

    return in_spans(rows, speech, is_cut) if is_cut.any() else rows


def spans_of(times: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(times, columns=["start", "end"])


def in_spans(
    rows: pd.DataFrame, find: Callable[[Recording], pd.DataFrame], is_cut: np.ndarray | bool = True
) -> pd.DataFrame:
    """Rows from `whole_clips`, each replaced by the spans that `find` gives: `start`, `end` and any more.

    A row stays, with a `_problem`, if it has no span or `find` raises BadClip.
    """

    def spans(at: int) -> pd.DataFrame | str:
        row = rows.iloc[at]
        channel = int(row[CHANNEL]) if row.get(CHANNEL, 0) > 0 else None
        name, file, start, seconds = row[["_recording", "path", "start", "_seconds"]]
        recording = Recording(name, file, start, seconds, channel, pd.isna(row["_end"]))
        try:
            found = find(recording).sort_values(["start", "end"], ignore_index=True)
        except BadClip as problem:
            return str(problem)
        return found.assign(_row=at, **_margins(found, row["start"], row["end"])) if len(found) else NO_SPEECH

    problems, found = rows["_problem"].to_numpy(object, copy=True), []
    places = np.flatnonzero(is_cut & (problems == "") & (rows["_seconds"].to_numpy() >= SHORTEST_SECONDS))
    with ThreadPoolExecutor(4) as threads, progress_if_slow("Finding speech", len(places)) as show:
        for done, (at, outcome) in enumerate(zip(places, threads.map(spans, places), strict=True), 1):
            if isinstance(outcome, str):
                problems[at] = outcome
            else:
                found.append(outcome)
            show(done)
    rows = rows.assign(_problem=problems, **dict.fromkeys(MARGINS, 0.0))
    if not found:
        return rows
    own = pd.concat(found).set_index("_row")
    own = own.assign(_end=own["end"], _seconds=own["end"] - own["start"])
    pieces = rows.loc[own.index].assign(**{name: own[name].array for name in own})
    joined = pd.concat([rows.drop(index=own.index), pieces]).sort_index(kind="stable")
    return _with_own_ids(joined.reset_index(drop=True), joined.index.isin(own.index))


def with_margins(rows: pd.DataFrame) -> pd.DataFrame:
    """Spans with some of the pause on either side, as the clips of a corpus have.

    Speech that is cut to its first and last sound is rated far less accurately.
    """
    if "_lead" not in rows:
        return rows
    lead, tail = (rows[name] for name in MARGINS)
    times = {"start": rows["start"] - lead, "end": rows["end"] + tail, "_end": rows["_end"] + tail}
    return rows.assign(**times, _seconds=rows["_seconds"] + lead + tail)


def _margins(spans: pd.DataFrame, start: float, end: float) -> dict[str, pd.Series]:
    """Up to the middle of each pause, on the span's own channel."""
    channels = spans.get(CHANNEL, np.zeros(len(spans)))
    reached = spans["end"].groupby(channels).cummax()
    lead = ((spans["start"] - reached.groupby(channels).shift()) / 2).fillna(spans["start"] - start)
    tail = ((spans["start"].groupby(channels).shift(-1) - spans["end"]) / 2).fillna(end - spans["end"])
    margins = lead, tail.where(spans["end"] == reached, 0)
    return {name: own.clip(0, MARGIN_SECONDS) for name, own in zip(MARGINS, margins, strict=True)}


def _with_own_ids(rows: pd.DataFrame, is_piece: np.ndarray) -> pd.DataFrame:
    """A piece's id ends in its start, and in a number too if an earlier one of its clip starts with it."""
    ids = rows["id"].mask(is_piece, rows["_clip"] + rows["start"].map("@{:09.3f}".format))
    repeats = ids.groupby(ids).cumcount()
    return rows.assign(id=ids.mask(repeats > 0, ids + (repeats + 1).map("-{}".format)))


def in_parts(rows: pd.DataFrame, trained: Lengths) -> pd.DataFrame:
    """Rows from `in_windows`, cut where they are too long for a model and repeated where they are too short.

    `_row` has the place of each part's row.
    """
    rows = with_margins(rows)
    columns = {name: rows[name].array for name in rows}
    # In samples, because a difference of times that should equal a limit may fall on either side of it.
    shortest, longest = (round(limit * SAMPLE_RATE) for limit in (trained.shortest, trained.longest))
    is_cut = ((rows["_seconds"] * SAMPLE_RATE).round().gt(longest) & rows["_problem"].eq("")).to_numpy()
    parts, row = _cut(columns, _cuts_at_pauses(columns, is_cut, trained))
    repetitions = [
        Repetition(math.ceil(shortest / own), 0) if 0 < own < shortest else None
        for own in (parts["_seconds"] * SAMPLE_RATE).round()
    ]
    return pd.DataFrame(parts | {"_row": row, "_perturbation": repetitions})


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
    if "_lead" in pieces:
        pieces["_tail"][before] = pieces["_lead"][before + 1] = 0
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
