"""From a corpus as it was published to a manifest."""

from pathlib import Path

import pandas as pd

from evenvoice.corpora.importers import IMPORTERS
from evenvoice.errors import UserError
from evenvoice.store.tables import write_csv


def import_corpus(kind: str, root: str | Path, out: str | Path) -> pd.DataFrame:
    """Write the manifest of the corpus at `root` to the CSV file `out`, and return it."""
    if kind not in IMPORTERS:
        raise UserError(f"There is no importer {kind!r}. Choose from: {', '.join(IMPORTERS)}.")
    manifest = IMPORTERS[kind](Path(root).expanduser().resolve())
    write_csv(manifest, Path(out))
    return manifest
