"""An index's folder: `index.json` names files that never change once written.

An update writes new files and then replaces `index.json`, so a reader sees the old index or the new one.
"""

import logging
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np

from evenvoice.index.arrays import ArrayFile, damaged
from evenvoice.index.coded import CodedGallery
from evenvoice.index.coder import Coder, Recipe, coder_of, model_layout, whitener_of
from evenvoice.index.contents import Contents
from evenvoice.index.format_2 import in_shards, read_format_2
from evenvoice.index.header import (
    FILE_NAME,
    FORMAT,
    FORMAT_2_FOLDER,
    HEADER,
    Header,
    Header2,
    StoredFile,
    StoredPart,
    read_header,
)
from evenvoice.index.rewriting import SCRATCH, Rewriter
from evenvoice.index.samples import Samples
from evenvoice.index.shards import Part
from evenvoice.index.small import SmallGallery
from evenvoice.index.strangers import Strangers
from evenvoice.store.atomic import write_text

LOCK = ".lock"
_REPLACEABLE = re.compile(rf"{FILE_NAME}|{FORMAT_2_FOLDER}|{SCRATCH}|\.{HEADER}\.[0-9a-f]+\.draft")
_SILENT_WAIT_SECONDS = 2
_REMEMBERED_INDEXES = 4

log = logging.getLogger(__name__)


class Version(NamedTuple):
    """An index at one moment."""

    header: Header | Header2
    contents: Contents


_last_written: dict[Path, Version] = {}
"""With these, the next update in this process need not map every shard again."""
_turn = threading.Lock()


def read_version(folder: Path) -> Version:
    """Maps the files, and takes no lock. Shards are checked only when they are read."""
    header = read_header(folder)
    while True:
        try:
            contents = _read(folder, header) if isinstance(header, Header) else read_format_2(folder, header)
            return Version(header, contents)
        except FileNotFoundError as error:
            stale, header = header, read_header(folder)
            if header == stale:
                raise damaged(folder, error) from error


def version_to_update(folder: Path) -> Version:
    """Call it within `writing`."""
    version = _last_written.get(folder)
    if version is None or version.header != read_header(folder):
        version = read_version(folder)
    if isinstance(version.header, Header2):
        return Version(version.header, in_shards(version.contents, Rewriter(folder, None)))
    return version


def write_contents(folder: Path, contents: Contents, earlier: Version | None = None) -> None:
    """Call it within `writing`. When it returns, the update is on disk."""
    gallery, whitener = contents.gallery, contents.gallery.whitener
    model = strangers = training = None
    taught = _training_of(contents)
    if earlier and isinstance(earlier.header, Header):
        model = earlier.header.model if whitener is earlier.contents.gallery.whitener else None
        strangers = earlier.header.strangers if contents.strangers is earlier.contents.strangers else None
        training = earlier.header.training if taught is _training_of(earlier.contents) else None

    def written(kind: str, arrays: list[np.ndarray]) -> StoredFile:
        return _stored_file(ArrayFile.write(folder, kind, arrays))

    header = Header(
        format=FORMAT,
        kind=contents.kind,
        entries=len(gallery),
        dimension=len(whitener.mean),
        **vars(contents.recipe),
        beam=whitener.beam if isinstance(whitener, Coder) else None,
        calibrated=contents.calibrated,
        encoder=contents.encoder,
        model=model or written("model", whitener.to_arrays()),
        strangers=strangers or written("strangers", [*vars(contents.strangers).values()]),
        vectors=written("vectors", gallery.to_arrays()) if isinstance(gallery, SmallGallery) else None,
        training=training or (written("training", [*taught]) if taught else None),
        shards=[] if isinstance(gallery, SmallGallery) else _stored_parts(gallery.shards),
        directory=[] if isinstance(gallery, SmallGallery) else _stored_parts(gallery.directory),
    )
    _sync_folder(folder)
    write_text(folder / HEADER, header.model_dump_json())
    _sync_folder(folder)
    if earlier is None:
        _sync_folder(folder.parent)
    with _turn:
        _last_written.pop(folder, None)
        _last_written[folder] = Version(header, contents)
        if len(_last_written) > _REMEMBERED_INDEXES:
            del _last_written[next(iter(_last_written))]


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Wait for other writers. Files that the index does not name are deleted, before and after."""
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
    own = HEADER, LOCK
    return [
        path for path in folder.glob("*") if path.name not in own and not _REPLACEABLE.fullmatch(path.name)
    ]


def _read(folder: Path, header: Header) -> Contents:
    def file(stored: StoredFile | StoredPart) -> ArrayFile:
        (held := ArrayFile(folder / stored[0], stored[1])).hold()
        return held

    def parts(stored: list[StoredPart]) -> list[Part]:
        keys = [part[2] for part in stored]
        if keys != sorted({0, *keys})[: len(keys)] or sum(part[3] for part in stored) != header.entries:
            raise damaged(folder, f"the files in {HEADER} do not add up")
        return [Part(part[2], part[3], file(part)) for part in stored]

    if header.beam is None:
        whitener = whitener_of(file(header.model).arrays(model_layout(header.dimension, None)))
    else:
        model = file(header.model).arrays(model_layout(header.dimension, header.bits))
        whitener = coder_of(model, header.bits, header.beam, header.keeps_vectors)
    gallery: SmallGallery | CodedGallery
    if header.vectors:
        training = None
        if header.training:
            training = Samples(*file(header.training).arrays(Samples.layout(header.dimension)))
        arrays = file(header.vectors).arrays(SmallGallery.layout(header.entries, header.dimension))
        gallery = SmallGallery.of(whitener, training, arrays)
    elif isinstance(whitener, Coder):
        gallery = CodedGallery(whitener, parts(header.shards), parts(header.directory))
    else:
        raise damaged(folder, f"{HEADER} names neither vectors nor a code")
    return Contents(
        kind=header.kind,
        encoder=header.encoder,
        recipe=Recipe(header.bits, header.seed, header.keeps_vectors, header.learns_from_entries),
        gallery=gallery,
        strangers=Strangers(*file(header.strangers).arrays(Strangers.LAYOUT)),
        calibrated=header.calibrated,
    )


def _training_of(contents: Contents) -> Samples | None:
    return contents.gallery.training if isinstance(contents.gallery, SmallGallery) else None


def _stored_file(file: ArrayFile) -> StoredFile:
    assert file.digest
    return file.path.name, file.digest


def _stored_parts(parts: list[Part]) -> list[StoredPart]:
    for part in parts:
        part.file.hold()  # The caller gets this version, which must outlast the next update.
    return [(*_stored_file(part.file), part.first_key, part.count) for part in parts]


def _delete_leftovers(folder: Path) -> None:
    named = read_header(folder).file_names() if (folder / HEADER).exists() else set()
    present = set(os.listdir(folder))  # noqa: PTH208  A path for each shard would slow a small update.
    # Beside a header whose own files are missing, other files may be the only copy.
    if named <= present and (leftovers := [*filter(_REPLACEABLE.fullmatch, present - named)]):
        for path in map(folder.joinpath, leftovers):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        _sync_folder(folder)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
