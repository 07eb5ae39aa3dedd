"""Where a job's results may go, and its list of skipped clips."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.corpora.columns import role_of
from evenvoice.corpora.scales import RATING_SCALE_COLUMN, scale_column
from evenvoice.corpora.targets import PREDICTED, is_prediction
from evenvoice.corpora.times import time_role
from evenvoice.errors import UserError
from evenvoice.store.outputs import Layout, csv_header, refuse_lost_columns
from evenvoice.store.tables import write_csv

log = logging.getLogger(__name__)


def skipped_listing(out: Path) -> Path:
    return out.with_name(f"{out.name}.skipped.csv")


def _are_predictions(columns: list[str]) -> bool:
    """The scales come last. In 0.1.0, that of the clips' own table stayed before all the ratings."""
    rated = [at for at, name in enumerate(columns) if is_prediction(name)]
    if not rated or "id" not in columns:
        return False
    if columns[-1] in _scale_columns(columns):
        return True
    if not {"path", "start", "end", RATING_SCALE_COLUMN} <= set(columns):
        return False
    scale, last = columns.index(RATING_SCALE_COLUMN), len(columns) - 1
    return scale == last or (scale < rated[0] and rated[-1] == last)


def _scale_columns(columns: list[str]) -> set[str]:
    return {scale_column(name.removesuffix(PREDICTED)) for name in columns if name.endswith(PREDICTED)}


PREDICTIONS = Layout.of_csv("table of `predict`", _are_predictions)


def refuse_added_columns(out: Path, clips: pd.DataFrame) -> None:
    """Refuse to replace predictions with a column that neither `predict` nor these clips would give back."""
    if not (out.exists() and out.stat().st_size):
        return
    header, kept = csv_header(out), {*clips, "start", "end", "cluster", RATING_SCALE_COLUMN}
    # In 0.1.0, a manifest's `speaker_id` or `onset` kept its name.
    renamed = kept.difference(header)
    kept |= {name for name in header if role_of(name) in renamed or (time_role(name) and "start" in clips)}
    kept |= _scale_columns(header)
    refuse_lost_columns(out, [name for name in header if name not in kept and not is_prediction(name)])


def report_skipped(rows: pd.DataFrame, problems: np.ndarray, out: Path | None, has_result: bool) -> None:
    """Raises UserError if there is no result."""
    skipped, total = rows.reindex(columns=["id", "path"]).assign(reason=problems)[problems != ""], len(rows)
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
    if not has_result:
        raise UserError(told)
    log.warning(told)
