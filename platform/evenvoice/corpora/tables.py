"""The one reader of users' tables. Every cell is text until `numbers` is asked for a column."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from evenvoice.corpora.csv_cells import column_name, csv_cells
from evenvoice.corpora.encodings import as_utf8
from evenvoice.errors import UserError

MOST_BYTES = 2 * 10**9
MOST_ROWS = 10_000_000
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
NO_VALUE = ("na", "n/a", "#n/a", "nan", "<na>", "null", "none")
NUMBER = r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,2}|e-[0-9]{3})?"
ESCAPED_FORMULA = r"^'('*[=+\-@])"
THOUSANDS_OR_DECIMAL = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}"


def read_table(
    path: Path,
    required: Sequence[str] = (),
    unnamed: str = "",
    *,
    likely: Sequence[str] = (),
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a CSV file, Parquet file or workbook as stripped text, with NaN for empty cells and no empty row.

    Column names are in lower case, with `_` for spaces. The index is each row's number in the file,
    from 1, for messages. The `required` columns must exist. They and the `likely` ones mark the header
    below a title. A column without a name, such as the row numbers that pandas and R write, is left out
    unless `unnamed` gives it one.
    """
    try:
        _refuse_size(path, size=path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give a CSV or Parquet file.") from error
    if content.startswith(WORKBOOK_SIGNATURES):
        cells = csv_cells(path, _sheet_as_csv(path, content), [*required, *likely])
    elif content.startswith(b"PAR1"):
        cells = _parquet_cells(path, content)
    else:
        _refuse_size(path, rows=content.count(b"\n") - 1)
        cells = csv_cells(path, as_utf8(path, content, encoding), [*required, *likely])
    del content
    cells.columns = [name or unnamed for name in cells.columns]
    named = [name for name in cells.columns if name]
    for name in named:
        if named.count(name) > 1:
            raise UserError(f"{path} has two columns named '{name}'. Rename or remove one.")
    table = pd.DataFrame(
        {re.sub(ESCAPED_FORMULA, r"\1", name): _tidied(cells.pop(name)) for name in named}, index=cells.index
    )
    require_columns(table, required, path)
    return table.dropna(how="all")


def require_columns(table: pd.DataFrame, required: Sequence[str], path: Path, other_way: str = "") -> None:
    for name in required:
        if name not in table:
            raise UserError(
                f"{path} has no column '{name}'; its header has: {', '.join(table)[:300]}. "
                f"Give it a header row with {', '.join(required)}.{other_way}"
            )


def numbers(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """A column of `read_table` as floats. Decimal commas count; empty cells and `NA` are NaN."""
    text = table[column].dropna().str.lower().str.replace("−", "-")
    text = text[~text.isin(NO_VALUE)]
    problem = "is not a plain number. Write it like -1200.5, or leave it empty."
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
    rows = is_bad.index[is_bad]
    if len(rows):
        value = table.at[rows[0], column]
        cell = column if pd.isna(value) else f"{column} {value[:80]!r}"
        others = f" {len(rows):,} rows have this fault." if len(rows) > 1 else ""
        raise UserError(f"{path}, row {rows[0]}: {cell} {problem}{others}")


def _refuse_size(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MOST_BYTES or rows > MOST_ROWS:
        raise UserError(
            f"{path} has {f'{rows:,} rows' if rows else f'{size:,} bytes'}, and a table may have at most "
            f"{MOST_ROWS:,} rows and {MOST_BYTES / 1e9:g} GB. Cut it into several files, or remove columns."
        )


def _tidied(cells: pd.Series) -> pd.Series:
    text = cells.astype("str").str.strip()
    # `write_csv` keeps spreadsheets from running such text as a formula.
    if text.str.startswith("'").any():
        text = text.str.replace(ESCAPED_FORMULA, r"\1", regex=True)
    return text.where(text != "")


def _sheet_as_csv(path: Path, content: bytes) -> bytes:
    try:
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise UserError(
            f"{path} is no workbook, or a damaged or locked one ({error}). Save it as CSV (UTF-8)."
        ) from error
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if len(filled) != 1:
        raise UserError(
            f"{path} has {len(filled)} sheets with content {list(filled)}. Save the table's sheet alone."
        )
    return filled.popitem()[1].to_csv(sep="\t", header=False, index=False).encode()


def _parquet_cells(path: Path, content: bytes) -> pd.DataFrame:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        _refuse_size(path, rows=file.metadata.num_rows)
        stored = file.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is a damaged Parquet file ({error}). Write it again.") from error
    names, columns = [], []
    for name, column in zip(stored.column_names, stored.columns, strict=True):
        try:
            columns.append(column.cast(pa.large_string()))
        except pa.ArrowException as error:
            raise UserError(
                f"{path}: column '{name}' holds {column.type}, not text or numbers. Remove it."
            ) from error
        names.append("" if name.startswith("__index_level_") else column_name(name))
    cells = pa.table(columns, names=names).to_pandas()
    return cells.set_axis(cells.index + 1)
