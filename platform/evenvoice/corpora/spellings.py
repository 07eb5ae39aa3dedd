"""The one spelling of each speaker, gender, class and split, whatever a table has."""

from collections.abc import Callable

import pandas as pd

from evenvoice.corpora.missing import NO_NAME, NO_VALUE

SPLIT_SPELLINGS = {
    "train": ("training", "trn"),
    "valid": ("validation", "validate", "val", "dev", "devel", "development"),
    "test": ("testing", "tst"),
    "enroll": ("enrol", "enrolment", "enrollment"),
    "query": ("queries",),
}
GENDER_SPELLINGS = {
    "female": ("f", "w", "fem", "females", "woman", "women"),
    "male": ("m", "males", "man", "men"),
    "non-binary": ("nonbinary", "non binary", "non_binary"),
}


def speaker_names(cells: pd.Series) -> pd.Series:
    """`Unknown`, `N/A` and `?` are no speaker. `NA` may be one."""
    return _by_value(cells, lambda names: names.str.normalize("NFC").mask(names.str.lower().isin(NO_NAME)))


def gender_names(cells: pd.Series) -> pd.Series:
    """Lower case, with `female` and `male` for their short forms, and NaN for an unknown gender."""

    def respell(names: pd.Series) -> pd.Series:
        names = _plain(names)
        usual = _usual_names(GENDER_SPELLINGS)
        # Beside H for hombre, M is mujer.
        if names.eq("h").any():
            del usual["m"]
        return names.replace(usual).mask(names.isin(("", *NO_VALUE)))

    return _by_value(cells, respell)


def class_names(cells: pd.Series) -> pd.Series:
    """`None` may be a class, but `NA` is a missing one. The code `2.0` is `2`."""

    def respell(names: pd.Series) -> pd.Series:
        names = names.str.normalize("NFC").str.replace(r"^(-?[0-9]+)[.,]0+$", r"\1", regex=True)
        return names.mask(names.str.lower().isin(set(NO_VALUE) - {"none"}))

    return _by_value(cells, respell)


def split_names(cells: pd.Series) -> pd.Series:
    """Lower case, with the manifest's name for each known split. `eval` is not known: it means either."""

    def respell(names: pd.Series) -> pd.Series:
        names = _plain(names).str.replace(r"[ _-]?set$", "", regex=True)
        return names.replace(_usual_names(SPLIT_SPELLINGS)).mask(names.isin(NO_VALUE))

    return _by_value(cells, respell)


def splits_and_test_sets(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """A name such as `Test1` or `test-clean` is the split `test`, and a test set of that name."""
    splits = split_names(cells)
    is_named = splits.str.match(r"test[\d _-]")
    return splits.mask(is_named, "test"), cells.where(is_named)


def _usual_names(spellings: dict[str, tuple[str, ...]]) -> dict[str, str]:
    return {other: name for name, others in spellings.items() for other in others}


def _plain(names: pd.Series) -> pd.Series:
    return names.str.normalize("NFKC").str.lower().str.replace(r"\s+", " ", regex=True).str.strip(" .")


def _by_value(cells: pd.Series, respell: Callable[[pd.Series], pd.Series]) -> pd.Series:
    codes, distinct = pd.factorize(cells.astype("str"))
    return respell(pd.Series(distinct, name=cells.name)).reindex(codes).set_axis(cells.index)
