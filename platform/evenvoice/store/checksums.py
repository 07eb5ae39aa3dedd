"""Tells a file that has changed since it was written from a sound one."""

from functools import lru_cache
from pathlib import Path

import xxhash

from evenvoice.store.digests import file_digest


def checksum(content: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def is_intact(path: Path, expected: str) -> bool:
    """A process reads each file once, unless the file changes."""
    try:
        status = path.stat()
        return _digest(str(path), status.st_ino, status.st_size, status.st_ctime_ns) == expected
    except FileNotFoundError:
        return False


@lru_cache(maxsize=1 << 16)
def _digest(path: str, *state: int) -> str:
    return file_digest(Path(path))
