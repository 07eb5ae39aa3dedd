"""Where a job's results may go, and its list of skipped clips."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.errors import UserError
from evenvoice.store.tables import write_csv
from evenvoice.sweep.folder import SUMMARIES, RunFolder

log = logging.getLogger(__name__)


def skipped_listing(out: Path) -> Path:
    return out.with_name(f"{out.name}.skipped.csv")


def sweep_tables(bundle: Path) -> list[Path]:
    """The record of the sweep that a bundle still lies in, which counts among a job's inputs."""
    run = RunFolder(bundle.resolve().parent.parent)
    own = [run.path / name for name in (*SUMMARIES, "skipped.csv")]
    return [*own, *run.path.glob("predictions/*-seed*.csv")] if run.has_sweep() else []


def report_skipped(rows: pd.DataFrame, problems: np.ndarray, out: Path | None) -> None:
    """Raises UserError if no clip is left."""
    skipped, total = rows[["id", "path"]].assign(reason=problems)[problems != ""], len(rows)
    if out and skipped.empty:
        skipped_listing(out).unlink(missing_ok=True)
    if skipped.empty:
        return
    if out:
        write_csv(skipped, skipped_listing(out))
    first, listing = skipped.iloc[0], skipped_listing(out) if out else "With --out, a file"
    told = (
        f"{len(skipped)} of {total} clips cannot be used, such as {first['id']!r}: "
        f"{first['reason'].rstrip('.')}. {listing} gives each one's reason."
    )
    if len(skipped) == total:
        raise UserError(told)
    log.warning(told)
