"""Features that were made elsewhere, such as openSMILE's: a row a clip, in the place of audio and encoder."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from evenvoice.corpora.columns import KNOWN_NAMES, role_of
from evenvoice.corpora.importers.layouts import last_part, without_suffix
from evenvoice.corpora.tables import numbers, read_table, refuse_rows
from evenvoice.errors import UserError
from evenvoice.store.digests import digest
from evenvoice.store.embeddings import Embeddings, holds_embeddings, read_embeddings

TELLING_WIDTH = 16
"""With this many features, two clips that have the same row are the same clip. With fewer it may be luck."""
# What openSMILE writes beside its features.
_NO_FEATURES = ("name", "start", "end", "frameindex", "frametime", "class")
_NO_FEATURE = "is not a plain number. Remove a column that is no feature."


@dataclass(frozen=True)
class GivenFeatures:
    ids: np.ndarray
    vectors: np.ndarray
    """Clips × features."""
    names: tuple[str, ...] = ()
    """Those of the features, if they came as a table's columns."""

    def problems(self, clips: pd.DataFrame) -> np.ndarray:
        """For each clip, why it has no usable row, or ""."""
        rows = self._rows(clips)
        faults = [rows < 0, ~np.isfinite(self.vectors).all(axis=1)[rows]]
        return np.select(
            faults, ["data.features has no row with its id", "one of its features is missing"], ""
        )

    def of(self, clips: pd.DataFrame) -> Self:
        """These clips' rows, in their order."""
        rows = self._rows(clips)
        return replace(self, ids=self.ids[rows], vectors=self.vectors[rows])

    def read(self, layers: tuple[int, ...], pooled: bool) -> list[np.ndarray]:
        """As `StoredFeatures` gives them."""
        return list(self.vectors[:, None])

    def with_keys(self, clips: pd.DataFrame) -> pd.DataFrame:
        """As for audio, a clip's key names its content."""
        problems = self.problems(clips)
        keys = np.where(problems == "", list(map(digest, self.of(clips).vectors)), "")
        return clips.assign(_key=keys, _bytes=0, _problem=problems)

    def _rows(self, clips: pd.DataFrame) -> np.ndarray:
        return pd.Index(self.ids).get_indexer(clips["id"])


def read_features(
    path: Path, encoding: str | None, *, without: Collection[str] = (), names: Sequence[str] = ()
) -> GivenFeatures:
    """Read a file in a format of embeddings, or a table with a column for each feature.

    A table's features are the columns in `names`, or else all that have no role and are not in `without`.
    """
    if holds_embeddings(path):
        embeddings = read_embeddings(path)
        return GivenFeatures(embeddings.ids, embeddings.vectors)
    table = read_table(path, likely=[*KNOWN_NAMES, "name"], encoding=encoding)
    if missing := [name for name in names if name not in table]:
        raise UserError(f"{path} lacks {len(missing)} of the model's features, such as {missing[0]!r}.")
    names = names or [one for one in table if not (role_of(one) or one in _NO_FEATURES or one in without)]
    if not names or table.empty:
        raise UserError(
            f"{path} has no features. Give it a row for each clip, and a column for each feature."
        )
    vectors = np.column_stack([_numbers(table, name, path) for name in names])
    return GivenFeatures(_ids(table, path).to_numpy(str), vectors, tuple(names))


def clips_of(rows: Embeddings) -> pd.DataFrame:
    """In the place of a manifest: the ids, speakers and splits in a file of embeddings."""
    columns = {"id": rows.ids, "speaker": rows.speakers, "split": rows.splits}
    return pd.DataFrame(columns, dtype="str").replace("", None).dropna(axis="columns", how="all")


def _ids(table: pd.DataFrame, path: Path) -> pd.Series:
    """Without a column of ids, a clip's id is its file's name without the folder and the suffix."""
    columns = {role_of(name) or name: name for name in table}
    if not (column := next((columns[role] for role in ("id", "path", "name") if role in columns), None)):
        raise UserError(f"{path} does not say whose each row is. Give it a column `id`, `file` or `name`.")
    ids = table[column] if "id" in columns else without_suffix(last_part(table[column].str.strip("'")))
    problem = "is empty, or names the clip of an earlier row. Give each clip one row, with its own `id`."
    refuse_rows(table, ids.isna() | ids.duplicated(), column, path, problem)
    return ids


def _numbers(table: pd.DataFrame, name: str, path: Path) -> np.ndarray:
    """Arrow reads plain numbers far faster than `numbers`, which counts among thousands of columns."""
    try:
        return pa.array(table[name].array).cast(pa.float32()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return numbers(table, name, path, _NO_FEATURE).to_numpy(np.float32)
