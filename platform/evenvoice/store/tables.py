"""The one writer of CSV files."""

from pathlib import Path

import pandas as pd

from evenvoice.store.atomic import replacing

_FORMULA = r"^('*[=+\-@])"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading `'`, which `read_table` takes off."""
    safe = table.copy()
    for column in safe.select_dtypes("str"):
        safe[column] = safe[column].str.replace(_FORMULA, r"'\1", regex=True)
    safe.columns = safe.columns.str.replace(_FORMULA, r"'\1", regex=True)
    with replacing(path) as draft:
        safe.to_csv(draft, index=False, lineterminator="\n")
