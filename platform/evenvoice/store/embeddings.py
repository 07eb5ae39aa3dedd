"""Speaker embeddings, and the `.npz` file that holds them."""

import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.errors import UserError

_LAYOUT = "An .npz file holds `ids` and `embeddings`, and optionally `speakers` and `splits`."


@dataclass(frozen=True, eq=False)
class Embeddings:
    """One row a clip. Making one checks it, so every vector is finite and has a direction."""

    ids: np.ndarray
    vectors: np.ndarray
    """Clips × dimensions, in float32."""
    speakers: np.ndarray | None = None
    """Empty text stands for an unknown speaker."""
    splits: np.ndarray | None = None
    """Empty text stands for an unknown split."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "vectors", as_matrix(self.vectors))
        for name in ("ids", "speakers", "splits"):
            if (column := getattr(self, name)) is not None:
                object.__setattr__(self, name, _as_column(name, column, len(self.vectors)))
        _reject(self.ids == "", self._name_row, "has an empty id. Give every clip one.")
        _reject(
            pd.Index(self.ids).duplicated(), self._name_row, "repeats an earlier id. Give every clip its own."
        )
        check_vectors(self.vectors, self._name_row)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray | list[int] | slice) -> "Embeddings":
        """The rows chosen by numbers, a mask or a slice."""
        return Embeddings(
            self.ids[rows],
            self.vectors[rows],
            None if self.speakers is None else self.speakers[rows],
            None if self.splits is None else self.splits[rows],
        )

    def _name_row(self, row: int) -> str:
        return f"{row} (id {str(self.ids[row])!r})"


def check_vectors(vectors: np.ndarray, name_row: Callable[[int], str]) -> None:
    # Extremes reveal NaN, infinity and zeros without a second array of the vectors' size.
    peaks = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
    _reject(~np.isfinite(peaks), name_row, "has a NaN or infinite value. Remove it, or embed it again.")
    _reject(peaks == 0, name_row, "is a zero vector. Remove it, or embed it again.")


def _reject(faulty: np.ndarray, name_row: Callable[[int], str], fault: str) -> None:
    rows = np.flatnonzero(faulty)
    if len(rows):
        others = f" The same holds for {len(rows) - 1} more." if len(rows) > 1 else ""
        raise UserError(f"Embedding row {name_row(rows[0])} {fault}{others}")


def read_embeddings(path: Path | str) -> Embeddings:
    """Read an `.npz` file. Nothing in it is unpickled."""
    try:
        arrays = _read_arrays(Path(path))
        if missing := [name for name in ("ids", "embeddings") if name not in arrays]:
            raise UserError(f"It has no `{missing[0]}` array. {_LAYOUT}")
        embeddings = Embeddings(
            arrays["ids"], arrays["embeddings"], arrays.get("speakers"), arrays.get("splits")
        )
        if not len(embeddings):
            raise UserError("It has no rows.")
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return embeddings


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {
                name: archive[name] for name in ("ids", "embeddings", "speakers", "splits") if name in archive
            }
    except OSError as error:
        raise UserError(f"Cannot read it: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"It is damaged, or no .npz file. {_LAYOUT}") from error
    except ValueError as error:
        raise UserError(
            f"It holds an array that is damaged or needs pickle ({error}). "
            "Save text as np.array(values, dtype=str), and the vectors as one matrix."
        ) from error


def as_matrix(values: np.ndarray) -> np.ndarray:
    matrix = np.asarray(values)
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind not in "fiu":
        raise UserError(
            "`embeddings` must be numbers in the shape clips × dimensions, "
            f"but is {matrix.dtype} in the shape {matrix.shape}."
        )
    with np.errstate(over="ignore"):  # An overflow is reported as an infinite value, with its row.
        return np.ascontiguousarray(matrix, dtype=np.float32)


def _as_column(name: str, values: np.ndarray, rows: int) -> np.ndarray:
    column = np.asarray(values)
    if column.shape != (rows,):
        raise UserError(
            f"`{name}` has the shape {column.shape}, but `embeddings` has {rows} rows. Give one value a row."
        )
    return as_text(column)


def as_text(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "S":
        return np.char.decode(column, "utf-8", "backslashreplace")
    if column.dtype.kind == "U":
        return column
    return np.where(pd.isna(column), "", column.astype(str))
