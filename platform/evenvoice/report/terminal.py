"""A sweep's results as plain text."""

import pandas as pd

from evenvoice.report.tables import bits_table, emotion_table
from evenvoice.sweep.folder import Sweep


def as_text(table: pd.DataFrame, index: bool = True) -> str:
    return table.to_string(float_format="{:.3f}".format, na_rep="", index=index)


def summary(trials: pd.DataFrame, sweep: Sweep) -> str:
    seeds = len(sweep.space["seeds"])
    basis = (
        ("synthetic " if sweep.synthetic else "") + "test speakers" + f", mean of {seeds} seeds" * (seeds > 1)
    )
    parts = ["\n".join(sweep.notes)] if sweep.notes else []
    if sweep.clusters:
        method = sweep.space["clustering"]["method"]
        parts.append(f"Pseudo-speakers ({method})\n{as_text(pd.DataFrame(sweep.clusters), index=False)}")
    if not (emotion := emotion_table(trials, sweep)).empty:
        parts.append(f"Emotion on the {basis}. D is discrimination: lower is fairer.\n{as_text(emotion)}")
    if not (codes := bits_table(trials)).empty:
        parts.append(
            f"Speaker search on the {basis}. pca and oae keep that many floats, and dense keeps all.\n"
            + as_text(codes.rename_axis(index=[None, None]))
        )
    return "\n\n".join(parts)
