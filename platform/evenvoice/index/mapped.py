"""The arrays of an uncompressed `.npz` file, read a part at a time, so that the file can exceed memory."""

import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_ZIP_HEADER = struct.Struct("<26xHH")
_ROWS_A_MAP = 1024
"""The system maps many pages around each row that is read."""


@dataclass(frozen=True)
class MappedArray:
    """Pickles as its place in the file, so a worker reads its own rows."""

    path: Path
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        if isinstance(rows, slice) or len(rows) <= _ROWS_A_MAP:
            # Mapped anew each time: pages of a lasting map would count as this process's memory.
            return np.array(np.memmap(self.path, self.dtype, "r", self.offset, self.shape)[rows])
        return np.concatenate([self[rows[at : at + _ROWS_A_MAP]] for at in range(0, len(rows), _ROWS_A_MAP)])


def map_arrays(path: Path) -> dict[str, MappedArray]:
    """Empty if any array is compressed, pickled, in Fortran order or damaged."""
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            for member in archive.infolist():
                file.seek(member.header_offset)
                start = file.seek(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))), 1)
                if member.compress_type != zipfile.ZIP_STORED or np.lib.format.read_magic(file) != (1, 0):
                    return {}
                shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
                size = file.tell() - start + dtype.itemsize * int(np.prod(shape))
                if fortran_order or dtype.hasobject or size != member.file_size:
                    return {}
                arrays[member.filename.removesuffix(".npy")] = MappedArray(
                    path.absolute(), file.tell(), dtype, shape
                )
    except (OSError, ValueError, struct.error, zipfile.BadZipFile):
        return {}
    return arrays
