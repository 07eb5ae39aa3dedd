"""The importers by name. Each turns a corpus's top folder into a manifest."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from evenvoice.corpora.crema_d import import_crema_d
from evenvoice.corpora.manifest import SPLITS

IMPORTERS: dict[str, Callable[[Path], pd.DataFrame]] = {"crema-d": import_crema_d}
NO_SPLIT = "none"


def summarise(manifest: pd.DataFrame) -> pd.DataFrame:
    """The columns split, speakers and clips, with one row for each split that has clips."""
    clips = manifest.reindex(columns=["split", "speaker"])
    split = pd.Categorical(clips["split"].astype("str").fillna(NO_SPLIT), categories=[*SPLITS, NO_SPLIT])
    counts = clips["speaker"].groupby(split, observed=True).agg(speakers="nunique", clips="size")
    return counts.set_axis(counts.index.astype("str")).reset_index(names="split")
