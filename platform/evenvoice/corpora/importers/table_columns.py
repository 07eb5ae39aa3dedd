"""Which of a user's columns have the manifest's roles: those that `--column` names, and the usual ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from evenvoice.corpora.columns import USUAL_NAMES, role_of, set_aside, usual_column, with_roles
from evenvoice.corpora.csv_cells import column_name
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.times import TIME_WORDS, TimeColumn, Times, find_times, seconds, time_role, with_bounds
from evenvoice.errors import UserError

NO_COLUMN = "none"
"""As in `--column end=none`."""
RATER = "rater"
"""The role of the column that names each row's rater. Only --column gives it."""


@dataclass(frozen=True)
class NamedTable:
    table: pd.DataFrame
    times: Times
    notes: list[str]


def chosen_columns(columns: Mapping[str, str | Sequence[str]]) -> dict[str, str]:
    """What --column gives, with the names as a table that was read has them. Commas part a list."""
    chosen = {}
    for own, theirs in columns.items():
        name = column_name(own)
        if not name or (role_of(name) or name) in chosen:
            raise UserError(f"--column {own}={theirs}: give each role once, before the `=`.")
        chosen[role_of(name) or name] = column_name(theirs if isinstance(theirs, str) else ",".join(theirs))
    return chosen


def is_target_name(name: str) -> bool:
    """Whether a column of this name can be a target, since it has no other role."""
    return name in DEFAULT_TARGETS or not (name in (*USUAL_NAMES, RATER) or time_role(name))


def rater_columns(table: pd.DataFrame, chosen: Mapping[str, str], path: Path) -> dict[str, list[str]]:
    """The targets for which `chosen` lists several columns, with those columns."""
    panels = {}
    for own, theirs in chosen.items():
        if "," in theirs and theirs not in table:
            panels[own] = names = [
                name.strip("_") if name not in table else name for name in theirs.split(",")
            ]
            if not is_target_name(own) or len(set(names)) < len(names):
                raise UserError(f"--column {own}={theirs}: only a target takes several columns, each once.")
            for name in names:
                _require_column(table, own, name, path)
    return panels


def _require_column(table: pd.DataFrame, own: str, theirs: str, path: Path) -> None:
    if theirs not in table:
        raise UserError(
            f"{path} has no column {theirs!r} for {own}; its header has: {', '.join(table)[:300]}."
        )


def with_manifest_names(table: pd.DataFrame, chosen: Mapping[str, str], path: Path) -> NamedTable:
    """`chosen` gives the table's column for a role or a target. Usual names fill in."""
    sources, times, declined = _choices(table, chosen, path)
    taken = {*sources.values(), *(column.name for column in times.values())}
    free = [name for name in table if name not in taken and _role(name)]
    passed_over = [name for name in free if _role(name) in declined]
    free = [name for name in free if name not in passed_over]
    for role in USUAL_NAMES:
        if role not in sources and (name := usual_column(table, role, free, path)):
            sources[role] = name
    times = find_times(table, free, path, times)
    if set(times) == {"start"} and "end" not in declined:
        _ask_for_end(table, times["start"].name, path)
    renamed = [f"{role}={name}" for role, name in sources.items() if role != name]
    renamed += [
        f"{role}={column.name}" if column.unit == "s" else f"{role}_{column.unit}={column.name}"
        for role, column in times.items()
        if column != TimeColumn(role, "s") or role == "duration"
    ]
    table = with_bounds(set_aside(table, passed_over), times, path)
    table = with_roles(table, {role: name for role, name in sources.items() if role != name})
    return NamedTable(table, times, [f"Columns taken: {', '.join(renamed)}."] if renamed else [])


def _choices(
    table: pd.DataFrame, chosen: Mapping[str, str], path: Path
) -> tuple[dict[str, str], Times, set[str]]:
    """The chosen columns by role, the time columns apart, and the roles that no column is to have."""
    sources, times, declined = {}, {}, set()
    for own, theirs in chosen.items():
        role, unit = time_role(own) or (own, "")
        if theirs not in table:
            if theirs != NO_COLUMN:
                _require_column(table, own, theirs, path)
            # Without a start there are no segments, and a duration would give an end.
            declined |= {"start": set(TIME_WORDS), "end": {"end", "duration"}}.get(role, {role})
        elif unit:
            # In `start=begin_ms`, the column's own name tells the unit.
            told = time_role(theirs) if own == role else None
            times[role] = TimeColumn(theirs, told[1] if told else unit)
        else:
            sources[role] = theirs
    return sources, times, declined


def _role(name: str) -> str | None:
    told = time_role(name)
    return told[0] if told else role_of(name)


def _ask_for_end(table: pd.DataFrame, start: str, path: Path) -> None:
    if (seconds(table, start, path) > 0).any():
        raise UserError(
            f"{path} has a start, {start!r}, but no column for the end. Where does a segment end? Name the "
            f"column with --column end=NAME or --column duration=NAME. Give --column end={NO_COLUMN} if "
            f"segments run to their file's end, or --column start={NO_COLUMN} if the clips are whole files."
        )
