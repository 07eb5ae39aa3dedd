"""The one reader of users' tables. Every cell is text until `numbers` is asked for a column."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import median_low

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from evenvoice.errors import UserError

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
DELIMITERS = "\t;,|"
HEADER_SEARCH_ROWS = 50
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
NO_VALUE = ("na", "n/a", "#n/a", "nan", "<na>", "null", "none")
NUMBER = r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,2}|e-[0-9]{3})?"
ESCAPED_FORMULA = r"^'('*[=+\-@])"
THOUSANDS_OR_DECIMAL = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}"


def read_table(path: Path, required: Sequence[str] = (), unnamed: str = "") -> pd.DataFrame:
    """Read a CSV or Parquet file as stripped text, with NaN for empty cells and without empty rows.

    Column names are in lower case, with `_` for spaces. The index is each row's number in the file,
    from 1, for messages. The `required` columns must exist, and mark the header below a title.
    A column without a name, such as the row numbers that pandas and R write, is left out unless
    `unnamed` gives it one.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give a CSV or Parquet file.") from error
    if content.startswith(WORKBOOK_SIGNATURES):
        raise UserError(f"{path} is a workbook or a zip archive. Save the table as CSV (UTF-8).")
    is_parquet = content.startswith(b"PAR1")
    cells = _parquet_cells(path, content) if is_parquet else _csv_cells(path, content, required)
    cells.columns = [name or unnamed for name in cells.columns]
    named = [name for name in cells.columns if name]
    for name in named:
        if named.count(name) > 1:
            raise UserError(f"{path} has two columns named '{name}'. Rename or remove one.")
    for name in required:
        if name not in named:
            raise UserError(
                f"{path} has no column '{name}'; its header has: {', '.join(named)[:300]}. "
                f"Give it a header row with {', '.join(required)}."
            )
    table = pd.DataFrame({name: cells[name].astype("str").str.strip() for name in named}, index=cells.index)
    # `write_csv` keeps spreadsheets from running such text as a formula.
    table = table.apply(lambda column: column.str.replace(ESCAPED_FORMULA, r"\1", regex=True))
    table.columns = [re.sub(ESCAPED_FORMULA, r"\1", name) for name in table.columns]
    return table.where(table != "").dropna(how="all")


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


def _column_name(cell: str) -> str:
    return "_".join(cell.lower().split())


def _parquet_cells(path: Path, content: bytes) -> pd.DataFrame:
    try:
        stored = pq.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is a damaged Parquet file ({error}). Write it again.") from error
    names, columns = [], []
    for name, column in zip(stored.column_names, stored.columns, strict=True):
        try:
            columns.append(column.cast(pa.string()))
        except pa.ArrowException as error:
            raise UserError(
                f"{path}: column '{name}' holds {column.type}, not text or numbers. Remove it."
            ) from error
        names.append("" if name.startswith("__index_level_") else _column_name(name))
    cells = pa.table(columns, names=names).to_pandas()
    return cells.set_axis(cells.index + 1)


def _csv_cells(path: Path, content: bytes, required: Sequence[str]) -> pd.DataFrame:
    # The tiny sample turns off the guess by letter patterns, which can take valid UTF-8 for cp1252.
    decoded = charset_normalizer.from_bytes(
        content, cp_isolation=ENCODINGS, steps=1, chunk_size=1, preemptive_behaviour=False
    ).best()
    if decoded is None:
        raise UserError(f"{path} is not text in a known encoding. Save it as CSV (UTF-8) or Parquet.")
    text = str(decoded)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(
            f"{path}, row {line}: a NUL byte, so the file is damaged or not CSV. Export it again."
        )
    if not re.search(r"\w", "".join(text[:100_000].splitlines()[:HEADER_SEARCH_ROWS])):
        raise UserError(f"{path} is empty. Give a table with a header row.")
    rows: list[list[str]] = []
    try:
        delimiter, header = _layout(text, required)
        # Without `strict`, a quote that is never closed swallows the rest of the file unnoticed.
        rows.extend(
            csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
        )
    except csv.Error as error:
        raise UserError(
            f"{path}, row {len(rows) + 1}: a quote is misplaced or never closed ({error}). "
            "Put quotes around whole cells, and double the quotes inside them."
        ) from error
    names = [_column_name(cell) for cell in rows[header]]
    width = max(position for position, name in enumerate(names, 1) if name)
    body, first_row = rows[header + 1 :], header + 2
    for number, row in enumerate(body, first_row):
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise UserError(
                    f"{path}, row {number}: {len(row)} cells under a header of {width}. "
                    f"Name every column, and put quotes around cells that hold {delimiter!r}."
                )
            row[:] = row[:width] + [""] * (width - len(row))
    return pd.DataFrame(body, columns=names[:width], index=range(first_row, first_row + len(body)))


def _layout(text: str, required: Sequence[str]) -> tuple[str, int]:
    """The delimiter and the header's position. `csv.Sniffer` is misled by titles and decimal commas."""
    candidates = []
    for delimiter in DELIMITERS:
        lines = islice(io.StringIO(text[:100_000], newline=""), HEADER_SEARCH_ROWS)
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        filled = [[_column_name(cell) for cell in row if cell.strip()] for row in rows]
        widths = [len(row) for row in filled if row]
        if not widths:
            continue
        # A title is narrower than the data. So is a header, by one, over an unnamed index column.
        usual = median_low(widths)
        least = max(usual - 1, min(usual, 2))
        header = max(
            range(len(filled)), key=lambda at: (len({*required} & {*filled[at]}), len(filled[at]) >= least)
        )
        evidence = (len({*required} & {*filled[header]}), sum(width > 1 for width in widths))
        candidates.append((evidence, delimiter, header))
    return max(candidates, key=lambda candidate: candidate[0])[1:]
