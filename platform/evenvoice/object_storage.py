"""Files at `s3://` and `gs://`, read through fsspec. Nothing is ever written there."""

import errno
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from evenvoice.errors import Outage, UserError

LIBRARIES = {"s3": "s3fs", "gs": "gcsfs"}
URL_STARTS = tuple(f"{scheme}://" for scheme in LIBRARIES)
SCHEME = re.compile(rf"({'|'.join(LIBRARIES)}):/+")
"""It allows for one slash, which is all that `Path("s3://bucket")` keeps."""
REQUESTS_AT_ONCE = 16
ONLY_CORPORA = "Only tables and audio are read from object storage, and nothing is written there."
_FEWEST_TO_LIST = 4
_CHUNK_BYTES = 16 << 20
_KEPT_COPIES, _KEPT_BYTES = 64, 1 << 30


class Url(Path):
    """An object or a folder of objects, which goes wherever the path of a table or of audio does."""

    def __init__(self, *parts: str | os.PathLike[str]) -> None:
        super().__init__(*parts)
        # A key may hold `//` or `./`, which a path would drop.
        self._given = parts[0].rstrip("/") if len(parts) == 1 and isinstance(parts[0], str) else ""

    def __str__(self) -> str:
        text = self._given or super().__str__()
        return f"{found[1]}://{text[found.end() :]}" if (found := SCHEME.match(text)) else text

    def __fspath__(self) -> str:
        raise UserError(f"{self} must be on a disk or a volume. {ONLY_CORPORA}")

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return bool(_details(str(self)))

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return _details(str(self)).get("type") == "directory"

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return _details(str(self)).get("type") == "file"

    def is_fifo(self) -> bool:
        return False


class StoredObject(NamedTuple):
    size: int
    version: str
    """It changes with the content. Where the service gives an MD5 sum, equal objects have the same one."""

    @classmethod
    def of(cls, url: str, details: Mapping[str, Any]) -> Self:
        tag = (details.get("ETag") or details.get("etag") or "").strip('"')
        if md5 := details.get("md5Hash") or (tag if re.fullmatch("[0-9a-f]{32}", tag) else ""):
            return cls(details["size"], md5)
        # Some servers give all their objects one tag. Only a listing has the fractions of a second.
        changed = details.get("LastModified") or details["mtime"]
        return cls(details["size"], f"{url} {tag} {int(changed.timestamp())}")


def is_url(path: object) -> bool:
    return str(path).startswith(URL_STARTS)


def find_objects(urls: Iterable[str]) -> dict[str, StoredObject]:
    """Those of these objects that exist. None is downloaded."""
    by_folder = defaultdict(list)
    for url in urls:
        by_folder[url.rpartition("/")[0]].append(url)
    groups = []
    for own in by_folder.values():
        groups += [own] if len(own) >= _FEWEST_TO_LIST else [[url] for url in own]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        return {url: found for group in threads.map(_find_in_folder, groups) for url, found in group.items()}


def size_of(path: Path) -> int:
    """The bytes of a file or an object."""
    if not isinstance(path, Url):
        return path.stat().st_size
    with _file_system(str(path)) as storage:
        return storage.info(str(path))["size"]


def names_under(folder: Url) -> list[str]:
    """The paths of the objects at any depth, from the folder."""
    with _file_system(str(folder)) as storage:
        prefix = f"{_key(str(folder))}/"
        return [key.removeprefix(prefix) for key in storage.find(str(folder)) if key.startswith(prefix)]


@contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """A file on a disk as it is, and for an object a copy that lasts through the block.

    The latest copies are kept, so that a recording is not downloaded again for each of its segments.
    """
    if not isinstance(path, Url):
        yield path
        return
    with _file_system(str(path)) as storage, storage.open(str(path), "rb", cache_type="none") as source:
        copy = _COPIES.of(str(path), StoredObject.of(str(path), source.details))
        copy.fill(source)
    try:
        yield copy.path
    except UserError as error:
        raise UserError(str(error).replace(str(copy.path), str(path))) from error


class _Copy:
    """A file without a name, so that nothing of a corpus stays on the disk when a worker is killed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.path = Path(f"/proc/self/fd/{self._file.fileno()}")
        self._turn, self._is_whole = threading.Lock(), False

    def fill(self, source: Any) -> None:
        with self._turn:
            if not self._is_whole:
                self._file.seek(0)
                shutil.copyfileobj(source, self._file, _CHUNK_BYTES)
                self._file.flush()
                self._is_whole = True


class _LatestCopies:
    def __init__(self) -> None:
        self._copies: dict[tuple[str, StoredObject], _Copy] = {}
        self._turn = threading.Lock()

    def of(self, url: str, stored: StoredObject) -> _Copy:
        with self._turn:
            copies = self._copies
            copy = copies.pop((url, stored), None) or _Copy()
            while copies and (
                len(copies) >= _KEPT_COPIES or sum(own.size for _, own in copies) + stored.size > _KEPT_BYTES
            ):
                del copies[next(iter(copies))]
            copies[url, stored] = copy
            return copy


_COPIES = _LatestCopies()


def _find_in_folder(urls: list[str]) -> dict[str, StoredObject]:
    if len(urls) == 1:
        listing = {_key(urls[0]): _details(urls[0])}
    else:
        folder, listing = urls[0].rpartition("/")[0], {}
        with suppress(FileNotFoundError), _file_system(folder) as storage:
            listing = {details["name"]: details for details in storage.ls(folder, detail=True)}
    found = ((url, listing.get(_key(url), {})) for url in urls)
    return {url: StoredObject.of(url, details) for url, details in found if details.get("type") == "file"}


def _details(url: str) -> dict[str, Any]:
    """Empty if nothing is there. fsspec's own `exists` and `isdir` would hide a refusal."""
    with suppress(FileNotFoundError), _file_system(url) as storage:
        return storage.info(url)
    return {}


def _key(url: str) -> str:
    return url.partition("://")[2]


@contextmanager
def _file_system(url: str) -> Iterator[Any]:
    """A missing object is a FileNotFoundError. Any other fault ends the command, and blames no clip."""
    import fsspec

    scheme = url.partition(":")[0]
    try:
        yield fsspec.filesystem(scheme, use_listings_cache=False)
    except ImportError as error:
        library = LIBRARIES[scheme]
        raise UserError(f"{url} needs {library}. Install it with `pip install {library}`.") from error
    except FileNotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from error
    except Exception as error:  # Each service's library has its own kinds of error.
        raise (UserError if isinstance(error, PermissionError) else Outage)(
            f"Cannot read {url}: {str(error).rstrip('.')}. Check the endpoint, and that the credentials "
            "may list the bucket and read its objects."
        ) from error
