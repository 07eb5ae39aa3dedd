"""What a feature store holds, and removing the parts that are no longer wanted."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from evenvoice.bundles.unfinished import UNFINISHED
from evenvoice.config.space import StoreSettings
from evenvoice.errors import UserError
from evenvoice.store.features import FORMAT
from evenvoice.store.usage import Label, label_of, tables_in_use

_TABLE = re.compile(rf"(frames|statistics|speaker|{UNFINISHED})-[0-9a-f]{{16}}")
_REMOVED = ".removed"


def info(store: str | Path | None = None) -> pd.DataFrame:
    """A row for each table, with its encoder and `bytes`. Without `store`, it is the default store."""
    path, rows = _existing(store), []
    for folder in filter(lambda folder: _TABLE.fullmatch(folder.name), (path / FORMAT).iterdir()):
        if size := _size(folder):
            rows.append({"table": folder.name, **label_of(path, folder.name).model_dump(), "bytes": size})
    table = pd.DataFrame(rows, columns=["table", *Label.model_fields, "bytes"])
    return table.sort_values(["encoder", "bytes", "table"], ascending=[True, False, True], ignore_index=True)


def prune(names: str | Sequence[str], store: str | Path | None = None) -> pd.DataFrame:
    """Remove the tables with these names, and all those of these encoders. Returns their rows of `info`.

    Nothing is removed if a name is not in the store, or if a running job uses one of the tables.
    """
    path, names = _existing(store), [names] if isinstance(names, str) else list(names)
    tables = info(path)
    known = {*tables["table"], *tables["encoder"]} - {""}
    # An encoder from a folder is recorded by its absolute path.
    names = [
        str(Path(name).resolve()) if name not in known and Path(name).is_dir() else name for name in names
    ]
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"{path} has no table or encoder {unknown[0]!r}. `evenvoice store info` lists them.")
    chosen = tables[tables["table"].isin(names) | tables["encoder"].isin(names)]
    with tables_in_use(path) as used:
        if busy := sorted(used.intersection(chosen["table"])):
            raise UserError(f"A running job uses {busy[0]}, so nothing was removed. Wait for it to end.")
        # Renaming is instant, so jobs that are starting need not wait for a large table to be deleted.
        for name in chosen["table"]:
            shutil.rmtree(aside := path / FORMAT / f"{name}{_REMOVED}", ignore_errors=True)
            (path / FORMAT / name).rename(aside)
    for aside in (path / FORMAT).glob(f"*{_REMOVED}"):
        if _TABLE.fullmatch(aside.stem):
            # A table may be a link to another disk, whose files are the user's to remove.
            aside.unlink() if aside.is_symlink() else shutil.rmtree(aside)
    return chosen.reset_index(drop=True)


def _existing(store: str | Path | None) -> Path:
    path = StoreSettings().path if store is None else Path(store).expanduser().absolute()
    if not (path / FORMAT).is_dir():
        raise UserError(f"There is no feature store at {path}. Give the folder that was your store.path.")
    return path


def _size(folder: Path) -> int:
    total = 0
    for shard in folder.rglob("*.*"):
        with suppress(FileNotFoundError):  # A running job found it damaged.
            total += shard.stat().st_size
    return total
