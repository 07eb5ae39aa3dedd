"""The one reader of users' tables. Every cell is text until `numbers` is asked for a column."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evenvoice.corpora.csv_cells import column_name, csv_cells
from evenvoice.corpora.encodings import decoded
from evenvoice.corpora.missing import NO_VALUE
from evenvoice.corpora.pipes import is_pipe
from evenvoice.corpora.workbooks import WORKBOOK_SIGNATURES, sheet_as_csv
from evenvoice.errors import UserError
from evenvoice.escaping import unescaped
from evenvoice.locations import NamedFrame
from evenvoice.object_storage import local_copy, size_of

MOST_BYTES = 2 * 10**9
MOST_ROWS = 10_000_000
NUMBER = r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,2}|e-[0-9]{3})?"
THOUSANDS_OR_DECIMAL = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}"
ROWS_LISTED = 10
_NO_NUMBER = "is not a plain number. Write it like -1200.5, or leave it empty."
_NO_TEXT = pa.scalar(None, pa.large_string())


def read_table(
    path: Path,
    required: Sequence[str] = (),
    unnamed: str = "",
    *,
    likely: Sequence[str] = (),
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read CSV, Parquet, a workbook or a DataFrame as stripped text. Empty cells are NaN, and empty rows go.

    Column names are in lower case, with `_` for spaces. The index is each row's number in the file,
    from 1, for messages. The `required` columns must exist. They and the `likely` ones mark the header
    below a title. A column without a name, such as the row numbers that pandas and R write, is left out
    unless `unnamed` gives it one. `encoding` is that of a CSV file which is not UTF-8.
    """
    table = _text_table(*_cells(path, [*required, *likely], encoding), path, unnamed)
    require_columns(table, required, path)
    return table


def _cells(path: Path, expected: Sequence[str], encoding: str | None) -> tuple[pa.Table, int]:
    """The cells under the header, and the number of their first row."""
    if isinstance(path, NamedFrame):
        return _frame_cells(path.frame, path), 1
    content = _content(path)
    if content.startswith(WORKBOOK_SIGNATURES):
        return csv_cells(path, sheet_as_csv(path, content), expected)
    if content.startswith(b"PAR1"):
        return _parquet_cells(path, content), 1
    _refuse_size(path, rows=content.count(b"\n") - 1)
    return csv_cells(path, decoded(path, content, encoding).encode(), expected)


def _frame_cells(frame: pd.DataFrame, path: Path) -> pa.Table:
    _refuse_size(path, rows=len(frame))
    if named := [name for name in frame.index.names if name and name not in frame]:
        frame = frame.reset_index(named)
    # Arrow knows no Path, no interval, and no column of mixed types.
    plain = (column.astype("str") if column.dtype.kind in "Oc" else column for _, column in frame.items())
    columns = [pa.table({"cells": column})["cells"] for column in plain]
    return pa.table(list(map(_as_text, columns)), names=[column_name(str(name)) for name in frame])


def _text_table(cells: pa.Table, first_row: int, path: Path, unnamed: str = "") -> pd.DataFrame:
    columns, is_filled = {}, np.zeros(len(cells), bool)
    for name, column in zip([name or unnamed for name in cells.column_names], cells.columns, strict=True):
        if name in columns:
            raise UserError(f"{path} has two columns named '{name}'. Rename or remove one.")
        if name:
            columns[name] = _tidied(column)
            is_filled |= columns[name].is_valid().to_numpy(zero_copy_only=False)
    filled = pa.table(columns) if is_filled.all() or not columns else pa.table(columns).filter(is_filled)
    return filled.to_pandas().set_axis(np.flatnonzero(is_filled) + first_row)


def table_folder(path: Path) -> Path:
    """Where a table's relative paths start: its folder, or the current one for a pipe or a DataFrame."""
    return Path.cwd() if isinstance(path, NamedFrame) or is_pipe(path) else path.parent


def require_columns(table: pd.DataFrame, required: Sequence[str], path: Path, other_way: str = "") -> None:
    for name in required:
        if name not in table:
            raise UserError(
                f"{path} has no column '{name}'; its header has: {', '.join(table)[:300]}. "
                f"Give it a header row with {', '.join(required)}.{other_way}"
            )


def numbers(table: pd.DataFrame, column: str, path: Path, problem: str = _NO_NUMBER) -> pd.Series:
    """A column of `read_table` as floats. Decimal commas count; empty cells and `NA` are NaN."""
    text = table[column].dropna().str.lower().str.replace("−", "-")
    text = text[~text.isin(NO_VALUE)]
    refuse_rows(table, ~text.str.fullmatch(NUMBER), column, path, problem)
    has_comma = text.str.contains(",", regex=False)
    if text.str.contains(".", regex=False).any():
        problem = "has a comma, but other rows have a decimal point. Use one decimal mark."
        refuse_rows(table, has_comma, column, path, problem)
    if text[has_comma].str.fullmatch(THOUSANDS_OR_DECIMAL).all():
        problem = "may hold a decimal comma or a thousands separator. Use a decimal point and no separator."
        refuse_rows(table, has_comma, column, path, problem)
    return text.str.replace(",", ".").astype("float64").reindex(table.index)


def refuse_rows(table: pd.DataFrame, is_bad: pd.Series, column: str, path: Path, problem: str) -> None:
    """Raise a UserError with the first bad row and its value, if there is one."""
    rows = is_bad.index[is_bad].sort_values()
    if len(rows):
        value = table.at[rows[0], column]
        cell = column if pd.isna(value) else f"{column} {value[:80]!r}"
        listed = ", ".join(map(str, rows[:ROWS_LISTED])) + (" and more" if len(rows) > ROWS_LISTED else "")
        others = f" {len(rows):,} rows have this fault: {listed}." if len(rows) > 1 else ""
        raise UserError(f"{path}, row {rows[0]}: {cell} {problem}{others}")


def _refuse_size(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MOST_BYTES or rows > MOST_ROWS:
        raise UserError(
            f"{path} has {f'{rows:,} rows' if rows else f'{size:,} bytes'}, and a table may have at most "
            f"{MOST_ROWS:,} rows and {MOST_BYTES / 1e9:g} GB. Cut it into several files, or remove columns."
        )


def _content(path: Path) -> bytes:
    try:
        _refuse_size(path, size=size_of(path))
        with local_copy(path) as copy, copy.open("rb") as file:
            # A pipe does not tell its size.
            content = file.read(-1 if file.seekable() else MOST_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give a CSV or Parquet file.") from error
    _refuse_size(path, size=len(content))
    if not content and path.is_fifo():
        raise UserError(f"{path} is a pipe that is empty, or was read already. Save the table as a file.")
    return content


def _tidied(cells: pa.ChunkedArray) -> pa.Array:
    """In Arrow, since each of pandas's calls costs too much for thousands of columns."""
    text = unescaped(pc.utf8_trim_whitespace(cells.combine_chunks()))
    return pc.if_else(pc.binary_length(text).cast(pa.bool_()), text, _NO_TEXT)


def _parquet_cells(path: Path, content: bytes) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        _refuse_size(path, rows=file.metadata.num_rows)
        stored = file.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is a damaged Parquet file ({error}). Write it again.") from error
    names, columns = [], []
    for name, column in zip(stored.column_names, stored.columns, strict=True):
        try:
            columns.append(_as_text(column))
        except pa.ArrowException as error:
            raise UserError(
                f"{path}: column '{name}' holds {column.type}, not text or numbers. Remove it."
            ) from error
        names.append("" if name.startswith("__index_level_") else column_name(name))
    return pa.table(columns, names=names)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_duration(column.type):
        # Arrow would write a bare count of its own unit, such as nanoseconds.
        column = pa.chunked_array([pa.array(column.to_pandas().dt.total_seconds())])
    return column.cast(pa.large_string())
