"""Seeded splits that do not depend on the rows' order."""

import numpy as np
import pandas as pd

HELD_OUT_SHARE = 0.15


def seeded_keys(names: pd.Series, seed: int) -> pd.Series:
    """Numbers that put the names in a random order. Equal names get equal numbers."""
    keys = pd.util.hash_array(names.to_numpy(object), hash_key=f"{seed % 2**64:016x}")
    return pd.Series(keys, index=names.index)


def places_within(groups: pd.Series, names: pd.Series, seed: int) -> pd.Series:
    """Each row's place from 0 in a random order of its group."""
    return seeded_keys(names, seed).groupby(groups).rank(method="first") - 1


def disjoint_split(
    groups: pd.Series, strata: pd.Series, seed: int, held_out: tuple[str, ...] = ("test", "valid")
) -> pd.Series | None:
    """Give each `held_out` split 15% of the groups, evenly from the strata. None if the groups are too few.

    A row without a group has no split, since it may belong to a held-out one.
    """
    stratum = strata.fillna("").groupby(groups).min()
    names, splits = stratum.index.to_series(), len(held_out) + 1
    if len(names) < splits:
        return None
    spread = (places_within(stratum, names, seed) + 0.5) / stratum.map(stratum.value_counts())
    order = spread.sort_values(kind="stable").index
    # Discrimination needs two speakers to compare.
    count = max(round(HELD_OUT_SHARE * len(names)), min(2, len(names) // splits))
    chosen = pd.Series(np.repeat(held_out, count), index=order[: count * len(held_out)])
    return groups.map(chosen).astype("str").fillna("train").where(groups.notna())
