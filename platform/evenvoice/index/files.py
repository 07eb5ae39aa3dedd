"""An index's folder: `index.json` names one folder of `.npy` files, which never change once written.

An update writes a new folder and then replaces `index.json`, so a reader sees the old index or the new one.
"""

import json
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Final, Literal

import filelock
import numpy as np
from pydantic import BaseModel, Field, PositiveInt

from evenvoice.codes.beam_search import WORDS
from evenvoice.codes.frontend import Frontend
from evenvoice.codes.nested import STAGE_BITS, NestedCode
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.errors import UserError
from evenvoice.index.coder import Coder
from evenvoice.index.contents import Contents, Kind
from evenvoice.index.gallery import Gallery
from evenvoice.index.simd import BLOCK
from evenvoice.index.strangers import Strangers
from evenvoice.store.atomic import write_text
from evenvoice.store.digests import file_digest

HEADER, LOCK = "index.json", ".lock"
_FORMAT: Final = 2
_ARRAYS = "arrays-" + "[0-9a-f]" * 32
_DRAFTS = f".{HEADER}.*.draft"
_SILENT_WAIT_SECONDS = 2

log = logging.getLogger(__name__)


class _Header(BaseModel):
    format: Literal[2]
    arrays: Annotated[str, Field(pattern=r"^arrays-[0-9a-f]{32}$")]
    kind: Kind
    entries: int
    dimension: PositiveInt
    bits: PositiveInt
    beam: PositiveInt
    keeps_vectors: bool
    calibrated: bool
    encoder: Checkpoint | None
    digests: dict[str, str]

    def layout(self) -> dict[str, tuple[type, tuple[int | None, ...]]]:
        """Each array's type and shape. None stands for any length."""
        blocks, dimension = -(-self.entries // BLOCK), self.dimension
        return {
            "mean": (np.float32, (dimension,)),
            "whitening": (np.float32, (dimension, dimension)),
            "denoising": (np.float32, (dimension, dimension)),
            "codebooks": (np.float32, (-(-self.bits // STAGE_BITS), WORDS, dimension)),
            "names": (np.bytes_, (self.entries,)),
            "blocks": (np.uint8, (blocks, -(-self.bits // 8), BLOCK)),
            "lengths": (np.uint16, (blocks * BLOCK,)),
            "cell_starts": (np.int64, (None,)),
            "vectors": (np.float16, (self.entries, dimension * self.keeps_vectors)),
            "code_scores": (np.float32, (None,)),
            "final_scores": (np.float32, (None,)),
            "gallery_sizes": (np.int64, (None,)),
            "voice_shares": (np.float64, (None,)),
        }


def read_contents(folder: Path) -> Contents:
    """Checks and maps the files, and takes no lock."""
    header = read_header(folder)
    while True:
        try:
            return _assemble(header, _map_arrays(folder / header.arrays, header))
        except (FileNotFoundError, ValueError, EOFError) as error:
            stale, header = header, read_header(folder)
            if header.arrays == stale.arrays:
                raise UserError(f"The index {folder} is damaged ({error}). Restore or rebuild it.") from error


def write_contents(folder: Path, contents: Contents) -> None:
    """Call it within `writing`. When it returns, the update is on disk and the old files are deleted."""
    coder = contents.coder
    header = _Header(
        format=_FORMAT,
        arrays=f"arrays-{uuid.uuid4().hex}",
        kind=contents.kind,
        entries=len(contents.gallery),
        dimension=len(coder.mean),
        bits=coder.code.bits,
        beam=coder.beam,
        keeps_vectors=coder.keeps_vectors,
        calibrated=contents.calibrated,
        encoder=contents.encoder,
        digests={},
    )
    model = {"mean": coder.mean, "codebooks": coder.code.codebooks} | vars(coder.frontend)
    (folder / header.arrays).mkdir()
    for name, array in (model | vars(contents.gallery) | vars(contents.strangers)).items():
        with (folder / header.arrays / f"{name}.npy").open("wb") as file:
            np.save(file, np.ascontiguousarray(array), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        header.digests[name] = file_digest(Path(file.name))
    _sync_folders(folder / header.arrays, folder)
    write_text(folder / HEADER, header.model_dump_json(indent=1))
    _sync_folders(folder, folder.resolve().parent)
    _delete_leftovers(folder)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Wait for other writers. Also deletes what a killed or failed one left behind."""
    lock = filelock.FileLock(folder / LOCK)
    try:
        held = lock.acquire(timeout=_SILENT_WAIT_SECONDS)
    except filelock.Timeout:
        log.warning("Waiting for another update of %s to end.", folder)
        held = lock.acquire()
    with held:
        _delete_leftovers(folder)
        try:
            yield
        finally:
            _delete_leftovers(folder)


def foreign_files(folder: Path) -> list[Path]:
    """What the folder holds that is no part of an index."""
    own = (HEADER, LOCK, _ARRAYS, _DRAFTS)
    return [path for path in sorted(folder.glob("*")) if not any(map(path.match, own))]


def _delete_leftovers(folder: Path) -> None:
    current = read_header(folder).arrays if (folder / HEADER).exists() else None
    # Beside a header whose own arrays are missing, other arrays may be the only copy.
    if current and not (folder / current).is_dir():
        return
    for arrays in folder.glob(_ARRAYS):
        if arrays.name != current:
            shutil.rmtree(arrays)
    for draft in folder.glob(_DRAFTS):
        draft.unlink()
    _sync_folders(folder)


def _sync_folders(*folders: Path) -> None:
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_header(folder: Path) -> _Header:
    try:
        content = json.loads((folder / HEADER).read_bytes())
        if isinstance(content, dict) and content.get("format", _FORMAT) != _FORMAT:
            raise UserError(
                f"The index {folder} has format {content['format']}, and this evenvoice reads {_FORMAT}. "
                "Use the version that wrote it, or build it again in another folder."
            )
        return _Header.model_validate(content)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UserError(f"{folder} is no index. Make one with `evenvoice index build`.") from error
    except ValueError as error:
        raise UserError(f"{folder / HEADER} is damaged. Restore it, or build the index elsewhere.") from error


def _map_arrays(folder: Path, header: _Header) -> dict[str, np.ndarray]:
    """The searches check no bounds, so every size is checked here."""
    arrays = {}
    for name, (dtype, shape) in header.layout().items():
        if file_digest(folder / f"{name}.npy") != header.digests.get(name):
            raise ValueError(f"{name}.npy has changed since it was written")
        arrays[name] = array = np.asarray(np.lib.format.open_memmap(folder / f"{name}.npy", mode="r"))
        fits = array.ndim == len(shape) and (shape == (None,) or array.shape == shape)
        if not (fits and array.dtype.type is dtype and array.dtype.isnative and array.flags.c_contiguous):
            raise ValueError(f"{name}.npy is {array.dtype} in the shape {array.shape}")
    starts, sizes = arrays["cell_starts"], np.diff(arrays["cell_starts"])
    is_prefixes = len(sizes).bit_count() == 1 and len(sizes) <= 1 << header.bits
    if not is_prefixes or starts[0] != 0 or starts[-1] != header.entries or sizes.min() < 0:
        raise ValueError("cell_starts.npy does not fit the entries")
    return arrays


def _assemble(header: _Header, arrays: dict[str, np.ndarray]) -> Contents:
    frontend = Frontend(arrays["whitening"], arrays["denoising"])
    code = NestedCode(arrays["codebooks"], header.bits)
    return Contents(
        kind=header.kind,
        encoder=header.encoder,
        coder=Coder(arrays["mean"], frontend, code, header.beam, header.keeps_vectors),
        gallery=Gallery(**{name: arrays[name] for name in Gallery.__annotations__}),
        strangers=Strangers(**{name: arrays[name] for name in Strangers.__annotations__}),
        calibrated=header.calibrated,
    )
