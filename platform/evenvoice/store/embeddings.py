"""Speaker embeddings, and the files that hold them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd

from evenvoice.errors import UserError, reported
from evenvoice.store.embedding_formats import Stored, kaldi, npz, parquet
from evenvoice.store.vectors import as_matrix, check_vectors, reject_rows

_FORMATS = {".npz": npz, ".parquet": parquet, ".pq": parquet, ".ark": kaldi, ".scp": kaldi}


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
        reject_rows(self.ids == "", self._name_row, "has an empty id. Give every clip one.")
        reject_rows(
            pd.Index(self.ids).duplicated(), self._name_row, "repeats an earlier id. Give every clip its own."
        )
        check_vectors(self.vectors, self._name_row)

    def __repr__(self) -> str:
        return f"<Embeddings of {len(self)} clips, {self.vectors.shape[1]} dimensions>"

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


def read_embeddings(path: Path | str) -> Embeddings:
    """Read an `.npz`, `.parquet`, `.ark` or `.scp` file. Nothing in it is unpickled or run."""
    return read_with_source(path)[0]


def read_with_source(path: Path | str) -> tuple[Embeddings, Stored]:
    """The embeddings, and the file's arrays as they were."""
    path = Path(path).expanduser()
    with _naming(path, "read"):
        stored = _format_of(path).read(path)
        embeddings = Embeddings(stored.ids, stored.vectors, stored.speakers, stored.splits)
        if not len(embeddings):
            raise UserError("It has no rows.")
    return embeddings, stored


def write_embeddings(embeddings: Embeddings, path: Path | str) -> None:
    """Write the format that the suffix names, whole or not at all. `.ark` and `.scp` each write both."""
    path = Path(path).expanduser()
    with _naming(path, "write"):
        _format_of(path).write(Stored(**vars(embeddings)), path)


def require_format(path: Path) -> None:
    """Refuse a name that no format goes by. Call it before long work whose result goes there."""
    with _naming(path, "write"):
        _format_of(path)


def written_files(path: Path) -> tuple[Path, ...]:
    """The files that `write_embeddings` replaces."""
    require_format(path)
    return kaldi.written_files(path) if _format_of(path) is kaldi else (path,)


def holds_embeddings(path: Path) -> bool:
    """Whether this is a file of embeddings, rather than audio, a folder or a manifest."""
    file_format = _FORMATS.get(path.suffix.lower())
    return parquet.holds_vectors(path) if file_format is parquet else file_format is not None


def _format_of(path: Path) -> ModuleType:
    if path.suffix.lower() not in _FORMATS:
        raise UserError("A file of embeddings ends in .npz, .parquet, .ark or .scp. Name such a file.")
    return _FORMATS[path.suffix.lower()]


@contextmanager
def _naming(path: Path, action: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise reported(error, f"{path}: {error}") from error
    except OSError as error:
        other = f" ({error.filename})" if action == "read" and error.filename not in (None, str(path)) else ""
        raise reported(error, f"{path}: Cannot {action} it: {error.strerror or error}{other}.") from error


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
