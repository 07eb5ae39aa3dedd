"""The lengths of audio that a model knows, and how it rates what is longer: as the mean of shorter parts."""

import numpy as np
import pandas as pd

from evenvoice.bundles.format import Lengths
from evenvoice.bundles.windows import SHORTEST_WINDOW, whole_clips
from evenvoice.corpora.sound import SILENT

UNRECORDED = Lengths(shortest=0, typical=2.5, longest=4)
"""For a bundle of format 1, whose ratings may drift with any length beyond a short utterance's."""

_MEASURED_CLIPS = 2000
# A few outliers teach a model nothing about their length, and a little beyond the rest does no harm.
_OUTLIERS, _MARGIN = 0.01, 1.25


def trained_lengths(clips: pd.DataFrame) -> Lengths:
    """From a sample of the training clips. Their copies do not count: a long recording is no repetition."""
    seconds = whole_clips(clips.iloc[:: -(-len(clips) // _MEASURED_CLIPS)])["_seconds"]
    shortest, typical, longest = seconds.quantile([_OUTLIERS, 0.5, 1 - _OUTLIERS]) * [1 / _MARGIN, 1, _MARGIN]
    return Lengths(
        shortest=round(shortest, 1),
        typical=max(round(typical, 1), SHORTEST_WINDOW),
        longest=max(round(longest, 1), SHORTEST_WINDOW),
    )


def join_parts(
    parts: pd.DataFrame, problems: np.ndarray, found: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """From the parts' problems and the usable parts' arrays, those of the rows that `in_parts` cut.

    A row gets the mean of its parts, weighted by their lengths. Its silent parts do not count.
    """
    rows = parts["_row"].to_numpy()
    if rows[-1] + 1 == len(rows):
        return problems, found
    joined, is_usable = np.full(rows[-1] + 1, SILENT, object), problems == ""
    is_faulty = ~is_usable & (problems != SILENT)
    joined[rows[is_usable]] = ""
    joined[rows[is_faulty]] = problems[is_faulty]
    if not (is_kept := joined[rows[is_usable]] == "").any():
        return joined, {}
    owners, seconds = (parts[name].to_numpy()[is_usable][is_kept] for name in ("_row", "_seconds"))
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    totals = np.add.reduceat(seconds, firsts)[:, None]
    return joined, {
        name: (np.add.reduceat(own[is_kept] * seconds[:, None], firsts) / totals).astype(own.dtype)
        for name, own in found.items()
    }
