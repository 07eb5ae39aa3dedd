"""Which of a table's columns name groups of clips."""

import re
from collections.abc import Sequence

import pandas as pd

from evenvoice.corpora.groups import VOICE_COLUMNS, group_names
from evenvoice.corpora.labels import label_columns
from evenvoice.corpora.manifest import PART_COLUMNS
from evenvoice.corpora.scales import RATING_SCALE_COLUMN, SCALE_COLUMN, scale_column
from evenvoice.errors import UserError
from evenvoice.metrics.discrimination import PAPER_MIN_CLIPS, least_group_size

MOST_GROUP_COLUMNS = 50
_NOT_GROUPS = ("id", "path", *PART_COLUMNS, "synthetic", SCALE_COLUMN, RATING_SCALE_COLUMN)
_FRACTION = re.compile(r"[+-]?[0-9]*[.,]0*[1-9][0-9]*([eE][+-]?[0-9]+)?")


def group_columns(table: pd.DataFrame, chosen: Sequence[str] = ()) -> pd.DataFrame:
    """The speakers, and the `chosen` columns; by default the clusters and the others that can be groups."""
    for name in chosen:
        if name not in table:
            raise UserError(
                f"There is no column {name!r} to group by. Choose from: {', '.join(table)[:300]!r}."
            )
    voices = [name for name in VOICE_COLUMNS if name in table]
    others = chosen or sorted(_default_columns(table))
    groups = {name: group_names(table[name]) for name in dict.fromkeys([*voices, *others])}
    return pd.DataFrame(
        {
            name: names
            for name, names in groups.items()
            if name in (*voices, *chosen) or _can_be_groups(names)
        },
        index=table.index,
    )


def is_too_wide(table: pd.DataFrame) -> bool:
    """Whether there are so many columns that only some are tried as groups."""
    return len(_candidates(table)) > MOST_GROUP_COLUMNS


def default_min_clips(labels: pd.DataFrame, groups: pd.DataFrame) -> int:
    """The size that a sweep takes for these speakers, or 1 if that leaves no two groups to compare."""
    voices = [name for name in VOICE_COLUMNS if name in groups and groups[name].count()][:1]
    size = PAPER_MIN_CLIPS
    if voices == ["speaker"]:
        size = least_group_size(labels.groupby(groups["speaker"]).count())
    deciding = voices or list(groups)
    enough = [(groups[name].value_counts() >= size).sum() > 1 for name in deciding]
    several = [groups[name].nunique() > 1 for name in deciding]
    return 1 if any(several) and not any(enough) else size


def _candidates(table: pd.DataFrame) -> list[str]:
    others = {*_NOT_GROUPS, *VOICE_COLUMNS, *label_columns(table)}
    return [name for name in table if name not in others and not name.startswith(scale_column(""))]


def _default_columns(table: pd.DataFrame) -> list[str]:
    names = _candidates(table)
    if not is_too_wide(table):
        return names
    # The fractional numbers of a wide table are acoustic features.
    kept = [name for name in ("gender", "age") if name in table]
    for name in names:
        if len(kept) == MOST_GROUP_COLUMNS:
            break
        is_feature = any(_FRACTION.fullmatch(str(cell)) for cell in table[name].array)
        if name not in kept and not is_feature and _can_be_groups(table[name]):
            kept.append(name)
    return kept


def _can_be_groups(names: pd.Series) -> bool:
    return 1 < names.nunique() <= names.count() / 2
