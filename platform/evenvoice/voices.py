"""The functions on files of speaker embeddings."""

from pathlib import Path

import pandas as pd

from evenvoice.clustering.diagnostics import diagnose
from evenvoice.clustering.pseudo_speakers import ClusterSettings, find_pseudo_speakers
from evenvoice.errors import UserError
from evenvoice.store.embeddings import read_embeddings
from evenvoice.store.tables import write_csv


def cluster(embeddings: str | Path, out: str | Path, method: str | None = None) -> pd.DataFrame:
    """Write each clip's pseudo-speaker to the CSV file `out`. Returns the diagnostics, a row a split."""
    methods = ClusterSettings.model_json_schema()["properties"]["method"]["enum"]
    if method and method not in methods:
        raise UserError(f"There is no clustering method {method!r}. Choose from: {', '.join(methods)}.")
    clips = read_embeddings(embeddings)
    found = find_pseudo_speakers(clips, ClusterSettings.model_validate({"method": method} if method else {}))
    write_csv(pd.DataFrame({"id": clips.ids, "cluster": found.labels}), Path(out))
    return diagnose(clips, found)
