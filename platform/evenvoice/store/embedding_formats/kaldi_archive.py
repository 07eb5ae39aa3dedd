"""The bytes of a Kaldi archive: each record is a key, a space and a vector in binary or in text."""

import mmap
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from evenvoice.errors import UserError

Archive = mmap.mmap | bytes

_KEY = re.compile(rb"\s*+([^\s\0]{1,4096}+)[ \t]")
_END = re.compile(rb"\s*+\Z")
_BINARY = re.compile(rb"\0B([FD])(?:V |M \x04(.{4}))\x04(.{4})", re.DOTALL)
_TEXT = re.compile(rb"\s*+\[([^\]\[\0]*+)\]")
_TYPES: dict[bytes, np.dtype] = {b"F": np.dtype("<f4"), b"D": np.dtype("<f8")}
_ONE_VECTOR = "Give one vector a clip, such as x-vectors, and not frame features."


def open_archive(path: Path) -> Archive:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""


def records(archive: Archive) -> Iterator[tuple[str, np.ndarray]]:
    place = 3 if archive[:3] == b"\xef\xbb\xbf" else 0
    while match := _KEY.match(archive, place):
        key = match[1].decode("utf-8", "backslashreplace")
        vector, place = vector_at(archive, match.end(), key)
        yield key, vector
    if not _END.match(archive, place):
        raise UserError(f"It is cut short or damaged at byte {place}, or no Kaldi archive. Copy it again.")


def vector_at(archive: Archive, place: int, key: str) -> tuple[np.ndarray, int]:
    """The vector or matrix of one row that begins at this byte, and the byte after it."""
    if match := _BINARY.match(archive, place):
        rows = 1 if match[2] is None else int.from_bytes(match[2], "little")
        dtype, size = _TYPES[match[1]], int.from_bytes(match[3], "little")
        end = match.end() + size * dtype.itemsize
        if rows != 1:
            raise UserError(f"{key!r} is a matrix of {rows} × {size}. {_ONE_VECTOR}")
        if end > len(archive):
            raise UserError(f"The archive is cut short within {key!r}. Copy it again.")
        return np.frombuffer(archive, dtype, size, match.end()), end
    if match := _TEXT.match(archive, place):
        if b"\n" in match[1].strip():
            raise UserError(f"{key!r} is a matrix of several rows. {_ONE_VECTOR}")
        try:
            # Kaldi prints no more digits than a float32 holds.
            with np.errstate(over="ignore"):
                return np.array(match[1].split(), np.float32), match.end()
        except ValueError as error:
            raise UserError(f"{key!r} holds something other than numbers ({error}).") from error
    if archive[place : place + 4] == b"\0BCM":
        raise UserError(f"{key!r} is a compressed matrix. {_ONE_VECTOR}")
    raise UserError(
        f"{key[:80]!r} has no Kaldi vector at byte {place}. The archive is damaged, holds something else, "
        "or has changed since its .scp file was written."
    )


def stacked(keys: Sequence[str], vectors: Sequence[np.ndarray]) -> np.ndarray:
    if not vectors:
        return np.empty((0, 1), np.float32)
    for key, vector in zip(keys, vectors, strict=True):
        if len(vector) != len(vectors[0]):
            raise UserError(
                f"{key!r} has {len(vector)} numbers, but {keys[0]!r} has {len(vectors[0])}. "
                "Use embeddings from one speaker encoder throughout."
            )
    return np.concatenate(vectors).reshape(len(vectors), len(vectors[0]))


def write_archive(keys: Iterable[str], vectors: np.ndarray, path: Path) -> list[int]:
    """In binary floats. Returns the byte at which each vector begins."""
    header = b"\0BFV \x04" + struct.pack("<i", vectors.shape[1])
    places, place = [], 0
    with path.open("wb", buffering=1 << 20) as file:
        for key, vector in zip(keys, vectors.astype("<f4", copy=False), strict=True):
            place += file.write(f"{key} ".encode())
            places.append(place)
            place += file.write(header) + file.write(vector.data)
    return places
