"""A file of arrays, which never changes once written: `.npy` records, each at a multiple of 64 bytes."""

import io
import math
import mmap
import os
import uuid
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from evenvoice.errors import UserError

Layout = Sequence[tuple[type, tuple[int | None, ...]]]
"""Each array's type and shape. None stands for any length."""

_ALIGNMENT, _LONGEST_HEADER = 64, 1024


class ArrayFile:
    """It pickles as its path and digest, so a worker maps the file for itself."""

    def __init__(self, path: Path, digest: str | None) -> None:
        """Scratch files have no digest, since each reader takes only a small part of them."""
        self.path, self.digest = path, digest

    def __reduce__(self) -> tuple:
        return ArrayFile, (self.path, self.digest)

    @classmethod
    def write(
        cls, folder: Path, kind: str, arrays: Iterable[np.ndarray], lasting: bool = True
    ) -> "ArrayFile":
        content = io.BytesIO()
        for array in arrays:
            content.write(bytes(-content.tell() % _ALIGNMENT))
            np.save(content, np.ascontiguousarray(array), allow_pickle=False)
        path = folder / f"{kind}-{uuid.uuid4().hex}.arrays"
        with path.open("xb") as file:
            file.write(content.getbuffer())
            if lasting:
                file.flush()
                os.fsync(file.fileno())
        return cls(path, xxhash.xxh3_128_hexdigest(content.getbuffer()) if lasting else None)

    def hold(self) -> None:
        """Map the file without reading it. It then stays readable here when an update deletes it."""
        _ = self._content

    def arrays(self, layout: Layout | None = None) -> list[np.ndarray]:
        """The searches check no bounds, so every size is checked here against `layout`."""
        if layout is not None and not (
            len(layout) == len(self._arrays) and all(map(_fits, self._arrays, layout))
        ):
            raise self._damaged("does not hold the arrays that index.json describes")
        return self._arrays

    def release_memory(self) -> None:
        """Pages that were read once would go on counting as this process's memory."""
        self._content.madvise(mmap.MADV_DONTNEED)

    @cached_property
    def _content(self) -> mmap.mmap:
        with self.path.open("rb") as file:
            if not os.fstat(file.fileno()).st_size:
                raise self._damaged("is empty")
            # A large index has more files than a process may keep open.
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        content, arrays, at = self._content, [], 0
        if self.digest is not None and xxhash.xxh3_128_hexdigest(content) != self.digest:
            raise self._damaged("has changed since it was written")
        while at < len(content):
            header = io.BytesIO(content[at : at + _LONGEST_HEADER])
            np.lib.format.read_magic(header)
            shape, _, dtype = np.lib.format.read_array_header_1_0(header)
            arrays.append(np.frombuffer(content, dtype, math.prod(shape), at + header.tell()).reshape(shape))
            at += header.tell() + arrays[-1].nbytes
            at += -at % _ALIGNMENT
        self.release_memory()
        return arrays

    def _damaged(self, fault: str) -> UserError:
        return damaged(self.path.parent, f"{self.path.name} {fault}")


def damaged(folder: Path, fault: object) -> UserError:
    return UserError(f"The index {folder} is damaged ({fault}). Restore or rebuild it.")


def _fits(array: np.ndarray, expected: tuple[type, tuple[int | None, ...]]) -> bool:
    kind, shape = expected
    return (
        np.issubdtype(array.dtype, kind)
        and array.dtype.isnative
        and array.ndim == len(shape)
        and all(wanted in (None, length) for length, wanted in zip(array.shape, shape, strict=True))
    )
