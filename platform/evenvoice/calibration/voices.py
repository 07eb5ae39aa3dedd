"""Which clips of a table have the same voice."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.clustering.pseudo_speakers import ClusterSettings, find_pseudo_speakers
from evenvoice.corpora.groups import VOICE_COLUMNS, group_names
from evenvoice.corpora.tables import refuse_rows, require_columns
from evenvoice.emotion.data import calibration_sets
from evenvoice.errors import UserError
from evenvoice.store.embeddings import Embeddings


def named_voices(cells: pd.DataFrame) -> pd.Series | None:
    """The table's speakers or, without them, its clusters. The series has the name of that column."""
    columns = (group_names(cells[name]).rename(name) for name in VOICE_COLUMNS if name in cells)
    return next((names for names in columns if names.notna().any()), None)


def find_voices(
    cells: pd.DataFrame, path: Path, embeddings: Sequence[Embeddings], settings: ClusterSettings
) -> pd.Series:
    """Pseudo-speakers if any of the embeddings are of these clips, and otherwise the `named_voices`."""
    named = named_voices(cells)
    if embeddings and named is None:
        require_columns(cells, ["id"], path)
    if embeddings and "id" in cells:
        places = np.stack([pd.Index(own.ids).get_indexer(cells["id"]) for own in embeddings])
        found = (places >= 0).sum(axis=1)
        best = int(found.argmax())
        if (found == len(cells)).sum() > 1:
            raise UserError(
                f"Several files of embeddings have all the ids of {path}, so its own cannot be told. "
                "Give the two tables different ids, or give only one file if their clips are all in it."
            )
        if named is None or (places[best] >= 0).any():
            problem = "has no speaker embedding. Use the same ids, and one file for all of a table's clips."
            refuse_rows(cells, pd.Series(places[best] < 0, cells.index), "id", path, problem)
            own = embeddings[best].take(places[best])
            clips = Embeddings(own.ids, own.vectors, None, calibration_sets(cells))
            return pd.Series(find_pseudo_speakers(clips, settings).labels, cells.index, name="cluster")
    if named is None:
        raise UserError(
            f"{path} does not tell its speakers apart. Add a column `speaker`, even if there is only one, "
            "or give speaker embeddings with --embeddings."
        )
    return named
