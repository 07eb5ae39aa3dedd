"""Turns as a file of their own: RTTM for other tools, or a manifest for a corpus."""

from pathlib import Path

import pandas as pd

from evenvoice.corpora.manifest import CHANNEL
from evenvoice.corpora.rttm import is_own_rttm, rttm_text
from evenvoice.errors import UserError
from evenvoice.store.atomic import write_text
from evenvoice.store.outputs import Layout
from evenvoice.store.tables import write_csv

_COLUMNS = ["id", "path", "start", "end", CHANNEL, "speaker"]
_LAYOUTS = {
    ".rttm": Layout("RTTM file", is_own_rttm),
    ".csv": Layout.of_csv("manifest of turns", lambda columns: columns == _COLUMNS),
}


def turn_outputs(out: Path | None) -> dict[Path, Layout]:
    if out and out.suffix.lower() not in _LAYOUTS:
        raise UserError(f"Turns cannot be written as {out.name}. Give --out-turns an .rttm or a .csv file.")
    return {out: _LAYOUTS[out.suffix.lower()]} if out else {}


def write_turns(turns: pd.DataFrame, out: Path) -> None:
    if out.suffix.lower() == ".rttm":
        write_text(out, rttm_text(turns))
    else:
        write_csv(turns.reindex(columns=_COLUMNS).astype({CHANNEL: "Int64"}), out)
