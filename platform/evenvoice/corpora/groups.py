"""The groups that a column divides clips into. A sweep, its report and the audit all use this one rule."""

import pandas as pd

from evenvoice.corpora.missing import NO_VALUE, is_missing_code
from evenvoice.corpora.spellings import gender_names, speaker_names

VOICE_COLUMNS = ("speaker", "cluster")
"""The columns that tell voices apart, the better one first."""
GROUP_COLUMNS = (*VOICE_COLUMNS, "gender")
"""Those that every sweep scores. `data.groups` adds others."""
_BANDS = 4
_OLDEST_AGE = 120
_QUANTITY = (
    r"(?i)^(?:[<>≤≥~]=?|over|under)? ?([+-]?[0-9]*[.,]?[0-9]+(?:e[+-]?[0-9]+)?)"
    r" ?(?:\+|y|yrs?|years?|or older|and over)?$"
)
"""A number, or an open end such as `90+` or `<18`."""


def group_names(column: pd.Series) -> pd.Series:
    """Each clip's group, or NaN."""
    names = gender_names(column) if column.name == "gender" else speaker_names(column)
    return names if column.name in VOICE_COLUMNS else _banded(names, is_age=column.name == "age")


def _banded(names: pd.Series, is_age: bool) -> pd.Series:
    """Ages and measurements go into quartiles. Other whole numbers are names, such as a session's.

    Words among the numbers, such as `prefer not to say`, stay groups of their own.
    """
    filled = names.mask(names.str.lower().isin(NO_VALUE))
    distinct = pd.Series(filled.dropna().unique(), dtype="str")
    values = distinct.str.extract(_QUANTITY)[0].str.replace(",", ".").astype(float)
    are_quantities = values.count() > len(distinct) / 2 and (is_age or (values % 1 > 0).any())
    if not are_quantities:
        # A region may be called NA.
        return filled if is_age else names
    quantities = filled.map(values.set_axis(distinct)).astype(float)
    is_code = (quantities < 0) | (quantities > _OLDEST_AGE) if is_age else is_missing_code(quantities)
    filled, quantities = filled.mask(is_code), quantities.mask(is_code)
    if quantities.nunique() <= 2 * _BANDS:
        return filled
    bands = pd.qcut(quantities, _BANDS, labels=False, duplicates="drop")
    ends = quantities.groupby(bands).agg(["min", "max"])
    titles = {band: f"{low:g} to {high:g}" for band, low, high in ends.itertuples()}
    return bands.map(titles).astype("str").fillna(filled)
