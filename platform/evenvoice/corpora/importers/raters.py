"""One label for each clip, from a table with a row or a column for each rater."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from evenvoice.corpora.columns import USUAL_NAMES
from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.importers.agreement import kappa, reliability
from evenvoice.corpora.importers.draft import Agreement, Draft
from evenvoice.corpora.importers.table_columns import RATER
from evenvoice.corpora.importers.votes import majority, share_columns
from evenvoice.corpora.labels import label_columns
from evenvoice.corpora.manifest import PART_COLUMNS
from evenvoice.corpora.tables import refuse_rows
from evenvoice.errors import UserError

MOST_CLASSES = 100


def clip_numbers(rows: pd.DataFrame, *others: str) -> pd.Series:
    """The same number, from 0, for the rows that have the same audio and agree in the `others` columns."""
    keys = rows.columns.intersection(["path", *PART_COLUMNS, *others]).tolist()
    return rows.groupby(keys, dropna=False, sort=False).ngroup()


def combine_raters(draft: Draft, panels: Mapping[str, pd.DataFrame], in_rows: bool, file: Path) -> None:
    """Give each clip one row, with its raters' mean or their majority, and record their agreement.

    A target's panel has a column for each rater. With `in_rows`, the column RATER names each row's rater.
    """
    rows = draft.clips
    if rows.empty:
        return
    labels = list(dict.fromkeys([*draft.targets, *label_columns(rows)])) if in_rows else list(panels)
    if in_rows:
        clips, raters = clip_numbers(rows).to_numpy(), pd.factorize(rows[RATER])[0]
        _refuse_second_ratings(rows, clips, file)
        draft.clips = _shared_cells(rows.drop(columns=RATER), clips, labels, file, draft.notes)
    else:
        clips, raters = np.arange(len(rows)), np.zeros(len(rows), int)
    for target in labels:
        panel = panels[target].loc[rows.index] if target in panels else rows[[target]]
        row, column = np.nonzero(panel.notna().to_numpy())
        if not len(row):
            continue
        values = panel.to_numpy()[row, column]
        if values.dtype.kind == "f":
            _average(draft, target, clips[row], raters[row] * panel.shape[1] + column, values)
        else:
            _count_votes(draft, target, clips[row], pd.Series(values, dtype="str"), file)


def _refuse_second_ratings(rows: pd.DataFrame, clips: np.ndarray, file: Path) -> None:
    refuse_rows(rows, rows[RATER].isna(), RATER, file, "is empty. Name each row's rater, or remove the row.")
    is_repeat = rows[[RATER]].assign(clip=clips).duplicated()
    problem = "rates the same audio in an earlier row. Keep one row for each rater and clip."
    refuse_rows(rows, is_repeat, RATER, file, problem)


def _shared_cells(
    rows: pd.DataFrame, clips: np.ndarray, labels: Sequence[str], file: Path, notes: list[str]
) -> pd.DataFrame:
    """A row a clip, under the number of its first row, without the columns that describe a rating."""
    firsts, varying = rows.groupby(clips).first(), []
    for name in rows.columns.difference([*labels, "id"], sort=False):
        differs = rows[name].notna() & (rows[name] != firsts[name].array[clips])
        if name in USUAL_NAMES:
            problem = (
                "differs from that of an earlier row with the same audio. "
                f"Correct it, or if it is the rater's give --column {name}=none."
            )
            refuse_rows(rows, differs, name, file, problem)
        elif differs.any():
            varying.append(name)
    if varying:
        notes.append(
            f"Left out, since they differ between a clip's raters: {', '.join(varying)[:300]}. "
            "If one holds ratings, name it with --target NAME."
        )
    return firsts.drop(columns=varying).set_axis(rows.index[np.unique(clips, return_index=True)[1]])


def _average(draft: Draft, target: str, clips: np.ndarray, raters: np.ndarray, ratings: np.ndarray) -> None:
    # The rounding keeps the rows' order out of the last digit, and a mean within its scale.
    means = pd.Series(ratings).groupby(clips).mean().round(12)
    draft.clips = draft.clips.assign(**{target: means.reindex(range(len(draft.clips))).to_numpy()})
    found = reliability(clips, raters, ratings)
    draft.agreement[target] = Agreement(len(ratings) / len(means), reliability=found, ceiling=found**0.5)


def _plain(name: str) -> str:
    return column_name(normalize("NFKC", name).rstrip(".")) or name


def _count_votes(draft: Draft, target: str, clips: np.ndarray, classes: pd.Series, file: Path) -> None:
    # `Angry` and `angry.` are one class, under its commonest spelling.
    spellings: dict[str, str] = {}
    counted = classes.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    usual = {name: spellings.setdefault(_plain(name), name) for name in counted.index}
    if len(spellings) > MOST_CLASSES:
        raise UserError(
            f"{file}: the raters' {target} has {len(spellings):,} different values, and categories may have "
            f"{MOST_CLASSES}. Name a column of ratings or of a few classes."
        )
    codes, names = pd.factorize(classes.map(usual), sort=True)
    counts = np.zeros((len(draft.clips), len(names)), int)
    np.add.at(counts, (clips, codes), 1)
    votes = pd.DataFrame(counts, draft.clips.index, names)
    draft.clips = draft.clips.assign(**{target: majority(votes)}, **share_columns(votes, target))
    voted = np.count_nonzero(counts.any(axis=1))
    draft.agreement[target] = Agreement(len(classes) / voted, kappa=kappa(counts))
    if ties := voted - draft.clips[target].count():
        draft.notes.append(f"{ties:,} clips get no {target}, since their raters' votes are tied.")
