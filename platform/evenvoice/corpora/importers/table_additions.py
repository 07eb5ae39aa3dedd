"""Columns that a user's table gets from its files' names, and from other tables."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from evenvoice.corpora.columns import KNOWN_NAMES, role_of, set_aside, usual_column
from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.importers.layouts import last_part, without_suffix
from evenvoice.corpora.spellings import gender_names, split_names
from evenvoice.corpora.tables import read_table, refuse_rows
from evenvoice.errors import UserError

_EXAMPLE = r"--pattern '(?P<speaker>\d+)_(?P<emotion>[a-z]+)'"
_KEY_ROLES = ("id", "path", "speaker")


def name_columns(pattern: str) -> list[str]:
    """The columns that a pattern gives: its named groups."""
    try:
        groups = list(map(column_name, re.compile(pattern).groupindex))
    except re.error as error:
        raise UserError(f"--pattern {pattern} is no regular expression: {error}. Try {_EXAMPLE}.") from error
    if not groups or len(set(groups)) < len(groups):
        raise UserError(f"--pattern {pattern} must name each of its columns once, as in {_EXAMPLE}.")
    return groups


def with_name_columns(
    table: pd.DataFrame, pattern: str, chosen: Mapping[str, str], file: Path
) -> tuple[pd.DataFrame, pd.Series]:
    """The table with a column for each of the pattern's named groups, and the rows that it does not fit.

    It is looked for in a file's name, first without its suffix. A pattern with a `/` sees the folders too.
    """
    groups, expression = name_columns(pattern), re.compile(pattern)
    sources = (chosen.get(role) or usual_column(table, role, table, file) for role in ("path", "id"))
    if not (source := next((name for name in sources if name in table), None)):
        raise UserError(
            f"{file} has no column of audio files for --pattern. Name it with --column path=NAME."
        )
    cells = _slashed(table[source])
    cells = cells if "/" in pattern else last_part(cells)
    names = pd.Series(cells.dropna().unique(), dtype="str")
    found = {
        name: match.groupdict().values()
        for name, stem in zip(names.tolist(), without_suffix(names).tolist(), strict=True)
        if (match := expression.search(stem) or expression.search(name))
    }
    if not found and len(names):
        raise UserError(f"--pattern {pattern} fits no name in {file}, such as {names[0]!r}. Correct it.")
    parts = pd.DataFrame(map(tuple, found.values()), pd.Index(found, dtype="str"), groups, "str")
    parts = (
        parts.apply(lambda column: column.str.strip()).replace("", None).reindex(cells).set_axis(table.index)
    )
    is_misfit = cells.notna() & (pd.Index(found).get_indexer(cells) < 0)
    return pd.concat([set_aside(table, groups), parts], axis="columns"), is_misfit


def joined(
    table: pd.DataFrame, path: Path, chosen: dict[str, str], encoding: str | None
) -> tuple[pd.DataFrame, str]:
    """The table with the other columns of the one at `path`, and a note on how the two were matched.

    Where `chosen` names a column that the first table has under another name, it gets that name.
    """
    other = read_table(path, likely=[*KNOWN_NAMES, *table, *chosen.values()], encoding=encoding)
    other = other.drop_duplicates()
    roles = {name: role_of(name) or name for name in [*table, *other]}
    roles |= {name: role for role, name in chosen.items()}
    shared = _shared_columns(table, other, roles, chosen, path)
    left, right = pd.DataFrame(index=table.index), pd.DataFrame(index=other.index)
    for theirs, own in shared.items():
        left[theirs], right[theirs] = _comparable(table[own], other[theirs], roles[theirs])
    keys = _keys(right, roles)
    rows = _matching_rows(left[keys], right[keys], other, path)
    by, key = " and ".join(keys), keys[0]
    lacking = table[shared[key]][rows.isna()].dropna()
    # A table of speakers often calls them `id`, and their numbers are then also those of a few clips.
    if rows.count() < (len(rows) / 2 if roles[key] == "id" else 1):
        raise UserError(
            f"{path} matches {rows.count():,} of {len(rows):,} rows by {by}: it has values such as "
            f"{_examples(other[key])}, and lacks {_examples(lacking)}. Give the column that links "
            "the two tables the same name and the same spellings in both."
        )
    added = other.reindex(rows).set_axis(table.index)
    for theirs, own in shared.items():
        cells = right[theirs].reindex(rows).set_axis(table.index)
        differs = rows[cells.notna() & left[theirs].notna() & (cells != left[theirs])]
        if len(differs):
            raise UserError(
                f"{path}, row {differs.iloc[0]:.0f}: {theirs} is {added[theirs][differs.index[0]]!r}, but "
                f"the clip in row {differs.index[0]} has {table[own][differs.index[0]]!r}. "
                "Correct one of them, or rename the column if it means something else."
            )
        table = table.assign(**{own: table[own].fillna(added[theirs])})
    chosen |= {role: shared[name] for role, name in chosen.items() if name in shared}
    note = f"Joined {path} by {by}."
    if missed := rows.isna().sum():
        note += f" It has nothing for {missed:,} of {len(rows):,} rows"
        note += f", such as {_examples(lacking)}." if len(lacking) else "."
    return pd.concat([table, added.drop(columns=list(shared))], axis="columns"), note


def _shared_columns(
    table: pd.DataFrame, other: pd.DataFrame, roles: Mapping[str, str], chosen: Mapping[str, str], path: Path
) -> dict[str, str]:
    """For columns of `other`, the table's column of the same name or else of the same role."""
    by_role = {roles[name]: name for name in table if name not in other}
    by_role |= {role: name for role, name in chosen.items() if name in table and name not in other}
    shared = {name: name for name in other if name in table}
    shared |= {
        name: by_role.pop(roles[name]) for name in other if name not in table and roles[name] in by_role
    }
    if not shared:
        raise UserError(
            f"{path} has no column in common with the clips. It has: {', '.join(other)[:300]}. They have: "
            f"{', '.join(table)[:300]}. Name its speakers' column with --column speaker=NAME, or rename one."
        )
    return shared


def _comparable(own: pd.Series, theirs: pd.Series, role: str) -> tuple[pd.Series, pd.Series]:
    if respell := {"gender": gender_names, "split": split_names}.get(role):
        return respell(own), respell(theirs)
    if role != "path":
        return own.str.normalize("NFC"), theirs.str.normalize("NFC")
    own, theirs = without_suffix(_slashed(own)), without_suffix(_slashed(theirs))
    if all(last_part(names).nunique() == names.nunique() for names in (own, theirs)) and not all(
        names.str.contains("/", regex=False).any() for names in (own, theirs)
    ):
        return last_part(own), last_part(theirs)
    return own, theirs


def _keys(shared: pd.DataFrame, roles: Mapping[str, str]) -> list[str]:
    """One column that tells the rows apart, or else all the shared ones together."""
    candidates = [name for role in _KEY_ROLES for name in shared if roles[name] == role] or list(shared)
    unique = [name for name in candidates if shared[name].count() and shared[name].dropna().is_unique]
    return unique[:1] or list(dict.fromkeys([*candidates, *shared]))


def _matching_rows(left: pd.DataFrame, right: pd.DataFrame, other: pd.DataFrame, path: Path) -> pd.Series:
    """For each row on the left, the number of the row on the right that has its keys, or NaN."""
    right = right.dropna()
    problem = (
        "is also in an earlier row, with other values. Give each one row. "
        "A table with a row for each rater is the one to import, and not to join."
    )
    refuse_rows(other, right.duplicated(), right.columns[0], path, problem)
    numbered = right.assign(**{" row": right.index})
    return left.merge(numbered, how="left")[" row"].set_axis(left.index)


def _slashed(paths: pd.Series) -> pd.Series:
    return paths.str.replace("\\", "/").str.removeprefix("./").str.normalize("NFC")


def _examples(cells: pd.Series) -> str:
    return ", ".join(repr(cell[:80]) for cell in cells.dropna().unique()[:3]) or "none"
