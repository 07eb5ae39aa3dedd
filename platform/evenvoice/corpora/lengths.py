"""How long a manifest's clips are, without decoding any and without opening a million files."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenvoice.corpora.audio import BadClip, header_seconds
from evenvoice.errors import UserError
from evenvoice.locations import located
from evenvoice.object_storage import URL_STARTS
from evenvoice.progress import progress_if_slow

MOST_HEADERS = 20_000
SAMPLED_HEADERS = 2_000
# An object is downloaded whole for its header.
SAMPLED_OBJECTS, SAMPLED_BYTES = 30, 50 * 10**6


@dataclass(frozen=True)
class Lengths:
    seconds: pd.Series
    """By clip. NaN where no length could be had."""
    is_estimate: bool
    notes: list[str]


def clip_lengths(clips: pd.DataFrame, sizes: pd.Series) -> Lengths:
    """From a segment's bounds, or else from its file's header.

    Past MOST_HEADERS files, and in object storage, a sample of each split's files of each type gives
    the seconds a byte, and the other files' lengths follow from their `sizes`.
    """
    bounds = clips.reindex(columns=["start", "end"]).astype(float)
    files = clips.reindex(columns=["path", "split"]).assign(size=sizes)[bounds["end"].isna()]
    files = examined = files.drop_duplicates("path")
    kinds = files["split"].astype("str").fillna("") + files["path"].str[-4:]
    shuffled = kinds.sample(frac=1, random_state=0)
    if files["path"].str.startswith(URL_STARTS).any():
        sample = files.loc[shuffled.groupby(shuffled).head(SAMPLED_OBJECTS).index]
        examined = sample[sample["size"].groupby(kinds).cumsum() - sample["size"] < SAMPLED_BYTES]
    elif len(files) > MOST_HEADERS:
        examined = files.loc[shuffled.groupby(shuffled).head(SAMPLED_HEADERS).index].sort_index()
    measured, is_estimate, notes = _read_headers(examined["path"])
    seconds = measured.reindex(files.index)
    if len(examined) < len(files):
        sums = examined[["size"]].assign(seconds=measured).dropna().groupby(kinds).sum()
        seconds = seconds.fillna(files["size"] * kinds.map(sums["seconds"] / sums["size"]))
        notes.insert(
            0,
            f"Hours are estimated from {len(files):,} files' sizes and {len(examined):,} headers.",
        )
    whole = seconds.set_axis(files["path"]).reindex(clips["path"]).set_axis(clips.index)
    lengths = (bounds["end"].fillna(whole) - bounds["start"].fillna(0)).clip(lower=0)
    return Lengths(lengths, is_estimate or len(examined) < len(files), notes)


def _read_headers(paths: pd.Series) -> tuple[pd.Series, bool, list[str]]:
    seconds, guesses, faults, no_decoder = np.full(len(paths), np.nan), 0, [], []
    with progress_if_slow("Reading headers", len(paths)) as show:
        for done, path in enumerate(paths):
            try:
                seconds[done], is_guess = header_seconds(located(path))
                guesses += is_guess
            except (BadClip, OSError) as problem:
                seconds[done] = 0
                faults.append(f"{path}: {getattr(problem, 'strerror', problem)}")
            except UserError as error:
                no_decoder = [f"Some hours are unknown. {error}"]
            show(done + 1)
    notes = [*no_decoder]
    if guesses:
        notes.append(f"Hours are estimated for files that declare no exact length ({guesses:,}).")
    if faults:
        notes.append(
            f"{len(faults):,} of the {len(paths):,} files opened cannot be used, such as {faults[0]}. "
            "They count for no time, and a run lists and skips them."
        )
    return pd.Series(seconds, index=paths.index), bool(guesses), notes
