"""What each table of a feature store holds, and which tables running jobs are using.

A job holds a lock for as long as it runs. The system frees it however the job ends.
"""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
from pydantic import BaseModel, ValidationError

from evenvoice.store.atomic import write_text
from evenvoice.store.features import FORMAT


class Label(BaseModel):
    """A table's folder is named by a digest, which says none of this."""

    encoder: str = ""
    revision: str = ""
    precision: str = ""
    layers: str = ""


def label_of(store: Path, table: str) -> Label:
    """It is empty for a table that only version 0.1.0 has used."""
    with suppress(FileNotFoundError, ValidationError):
        return Label.model_validate_json((_folder(store) / f"{table}.json").read_bytes())
    return Label()


def remove_label(store: Path, table: str) -> None:
    (_folder(store) / f"{table}.json").unlink(missing_ok=True)


@contextmanager
def using(store: Path, tables: Mapping[str, Label]) -> Iterator[None]:
    """Keep these tables from being pruned, whether or not they exist yet."""
    claim = _folder(store) / f"{uuid.uuid4().hex}.claim"
    with ExitStack() as stack:
        if tables:
            # A job may read from a store that it cannot write to.
            with suppress(OSError), _gate(store):
                stack.callback(_remove, claim)
                stack.enter_context(_lock(claim))
                write_text(claim, "\n".join(tables))
                for table, label in tables.items():
                    if label_of(store, table) != label:
                        write_text(claim.with_name(f"{table}.json"), label.model_dump_json())
        yield


@contextmanager
def tables_in_use(store: Path) -> Iterator[set[str]]:
    """Their names. No job can start to use another until the block ends."""
    with _gate(store):
        used: set[str] = set()
        for claim in _folder(store).glob("*.claim"):
            try:
                with _lock(claim).acquire(blocking=False):
                    _remove(claim)
            except filelock.Timeout:
                with suppress(FileNotFoundError):  # Its job has just ended.
                    used.update(claim.read_text().splitlines())
        yield used


def _folder(store: Path) -> Path:
    return store / FORMAT / "usage"


def _gate(store: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(_folder(store) / "gate.lock")


def _lock(claim: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(claim.with_suffix(".lock"))


def _remove(claim: Path) -> None:
    with suppress(OSError):
        claim.unlink(missing_ok=True)
        claim.with_suffix(".lock").unlink(missing_ok=True)
