"""Writes that a reader sees whole or not at all."""

import errno
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DRAFT = ".*." + "[0-9a-f]" * 32 + ".draft"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` if the block ends without an error."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(
                error.errno,
                f"The disk is full, so {path} was not written. Free some space, and run the command again.",
            ) from error
        raise
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            draft.unlink()


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def remove_drafts(root: Path, folders: str, older_than_seconds: float | None = None) -> None:
    """Remove what killed processes left in the folders that match a pattern."""
    for draft in root.glob(f"{folders}/{_DRAFT}"):
        with suppress(OSError):
            if older_than_seconds is None or time.time() - draft.stat().st_mtime > older_than_seconds:
                draft.unlink()
