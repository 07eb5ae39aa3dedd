"""The one rule for a command's files: it replaces only what evenvoice wrote there for the same purpose.

A file's layout tells whose it is. That holds for files that were moved, and for those of earlier releases.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from evenvoice.errors import UserError
from evenvoice.locations import is_on_disk, require_on_disk

_OPENING_BYTES = 512


def csv_header(path: Path) -> list[str]:
    return list(pd.read_csv(path, nrows=0, compression=None))


@dataclass(frozen=True)
class Layout:
    """How to recognise one kind of file that evenvoice writes."""

    name: str
    fits: Callable[[Path], bool]
    """It may raise OSError, ValueError or UserError for a file of another kind."""

    @classmethod
    def of_csv(cls, name: str, fits: Callable[[list[str]], bool]) -> Self:
        """A table that is known by its columns. One to which a user has added a column is theirs."""
        return cls(name, lambda path: fits(csv_header(path)))

    @classmethod
    def of_text(cls, name: str, mark: str) -> Self:
        """A text that has `mark` in its first lines."""

        def fits(path: Path) -> bool:
            with path.open("rb") as file:
                return mark.encode() in file.read(_OPENING_BYTES)

        return cls(name, fits)

    def may_replace(self, path: Path) -> bool:
        """Whether the path is free, is an empty file, or holds a file of this kind."""
        if not os.path.lexists(path):
            return True
        try:
            return path.is_file() and (not path.lstat().st_size or self.fits(path))
        except (OSError, ValueError, UserError):
            return False


SKIPPED = Layout.of_csv("list of skipped clips", lambda columns: columns == ["id", "path", "reason"])


def require_writable(outputs: Mapping[Path, Layout], inputs: Iterable[Path]) -> None:
    """Refuse, before the long work, outputs that cannot be written or would replace a file of the user's.

    `outputs` has every file that the command may write or remove.
    """
    present = [path for path in inputs if is_on_disk(path) and path.exists()]
    for out in map(require_on_disk, outputs):
        folder = next((parent for parent in out.parents if parent.exists()), out)
        if out.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UserError(f"Cannot write the file {out}. Give another --out.")
        if out.exists() and any(out.samefile(path) for path in present):
            raise UserError(f"{out} is one of the inputs, and would be overwritten. Give another --out.")
    require_replaceable(outputs)


def refuse_lost_columns(out: Path, lost: Sequence[str]) -> None:
    """For a table that may have any columns, so that a user's own shows only in that it would be lost."""
    if lost:
        raise UserError(
            f"{out} exists, and its column {lost[0]!r} would be lost. Remove the file, or give another --out."
        )


def mostly_shared(earlier: Iterable[object], new: Iterable[object]) -> bool:
    """Whether two files are of the same clips: at least half of the smaller one's are in both."""
    sets = set(earlier), set(new)
    return 2 * len(sets[0] & sets[1]) >= min(map(len, sets))


def require_replaceable(outputs: Mapping[Path, Layout]) -> None:
    """Refuse if any of these paths holds a file of the user's."""
    for out, layout in outputs.items():
        if not layout.may_replace(out):
            raise UserError(
                f"{out} would be overwritten, but it is no {layout.name} as evenvoice writes one. "
                "Move or remove it, or write to another place."
            )
