"""Where a table or audio is: on a disk, in object storage, or in a DataFrame. Each is passed as a path."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import pandas as pd

from evenvoice.errors import UserError
from evenvoice.object_storage import LIBRARIES, ONLY_CORPORA, SCHEME, Url

type Location = str | os.PathLike[str] | pd.DataFrame
type Locations = Location | Iterable[Location]
"""One, or several as a list, an array or a Series."""


class NamedFrame(Path):
    """A DataFrame in the place of a table's file. The name is what messages and records call it."""

    frame: pd.DataFrame

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str) -> Self:
        named = cls(name)
        named.frame = frame
        return named

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return True

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return False

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return True


def located(given: Location, name: str = "DataFrame") -> Path:
    """`name` is for a DataFrame."""
    if isinstance(given, Url | NamedFrame):
        return given
    if isinstance(given, pd.DataFrame):
        return NamedFrame.of(given, name)
    if not isinstance(given, str | os.PathLike):
        raise UserError(f"{repr(given)[:80]} is no path. Give a file's path, or a table as a DataFrame.")
    text = os.fspath(given)
    return Url(text) if SCHEME.match(text) else Path(text).expanduser()


def all_located(given: Locations, name: str = "DataFrame") -> list[Path]:
    """DataFrames among several are numbered from 1."""
    several = (
        [given] if isinstance(given, str | pd.DataFrame) or not isinstance(given, Iterable) else [*given]
    )
    return [located(one, f"{name} {at}" if several[1:] else name) for at, one in enumerate(several, 1)]


def is_on_disk(path: Path) -> bool:
    return not isinstance(path, Url | NamedFrame)


def require_on_disk(path: Path) -> Path:
    """Refuse a URL, which as a plain path would name a folder `s3:` on this machine."""
    for at, part in enumerate(path.parts):
        if part.endswith(":") and part[:-1] in LIBRARIES:
            raise UserError(f"{Url(*path.parts[at:])} must be on a disk or a volume. {ONLY_CORPORA}")
    return path
