"""Digests of audio files, remembered so that unchanged files are not read again."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

import pandas as pd
import pyarrow as pa

from evenvoice.object_storage import find_objects, is_url
from evenvoice.progress import progress_if_slow, said_if_slow
from evenvoice.store.atomic import replacing
from evenvoice.store.digests import digest, file_digest
from evenvoice.store.features import FORMAT

# A file could change again within its timestamp's resolution.
_SETTLED_SECONDS = 2
_CHUNK = 256


def fingerprints(paths: Iterable[str], store: Path, remember: bool = True) -> pd.DataFrame:
    """By path: the content's `digest` and `bytes`, or the `problem` that keeps it from being read."""
    unique = sorted(set(paths))
    if not (urls := list(filter(is_url, unique))):
        return _of_files(unique, store, remember)
    files = list(filterfalse(is_url, unique))
    return pd.concat([_of_objects(urls), *([_of_files(files, store, remember)] if files else [])])


def _of_objects(urls: list[str]) -> pd.DataFrame:
    """From the bucket's listing, so that a rerun downloads nothing."""
    with said_if_slow("Listing the audio in object storage"):
        found = find_objects(urls)
    rows = [
        (digest(*found[url]), found[url].size, "") if url in found else ("", 0, "No such object")
        for url in urls
    ]
    return pd.DataFrame(rows, index=urls, columns=["digest", "bytes", "problem"])


def _of_files(unique: list[str], store: Path, remember: bool) -> pd.DataFrame:
    memo = store / FORMAT / "fingerprints" / f"{digest(unique)}.parquet"
    known: dict[str, str] = {}
    with suppress(OSError, pa.ArrowException):
        known = dict(pd.read_parquet(memo).itertuples(index=False))
    chunks = [unique[first : first + _CHUNK] for first in range(0, len(unique), _CHUNK)]
    rows = []
    with ThreadPoolExecutor() as threads, progress_if_slow("Checking audio files", len(unique)) as show:
        for examined in threads.map(lambda chunk: [_examine(Path(path), known) for path in chunk], chunks):
            rows += examined
            show(len(rows))
    files = pd.DataFrame(rows, index=unique, columns=["state", "digest", "bytes", "problem"])
    settled = files.loc[files["state"] != "", ["state", "digest"]]
    if remember and set(settled["state"]) != known.keys():
        # The memo only saves time, so a read-only store does without it.
        with suppress(OSError), replacing(memo) as draft:
            settled.to_parquet(draft, index=False)
    return files.drop(columns="state")


def _examine(path: Path, known: dict[str, str]) -> tuple[str, str, int, str]:
    try:
        status = path.stat()
        state = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path}"
        settled = time.time() - status.st_ctime > _SETTLED_SECONDS
        return state if settled else "", known.get(state) or file_digest(path), status.st_size, ""
    except OSError as error:
        return "", "", 0, error.strerror or str(error)
