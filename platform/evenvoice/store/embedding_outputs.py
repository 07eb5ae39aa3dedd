"""The files that a command writes for speaker embeddings, and how they differ from other tools' files."""

import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evenvoice.store.embedding_formats import MARK, kaldi, npz, parquet
from evenvoice.store.embeddings import written_files
from evenvoice.store.outputs import Layout, mostly_shared


def embedding_outputs(path: Path, ids: Collection[str]) -> dict[Path, Layout]:
    """Every file that writing the embeddings of these clips to `path` may replace.

    Kaldi's files and those of 0.1.0 have no mark, so they are replaced only if they are of the same clips.
    """
    files = written_files(path)
    if len(files) == 1:
        fits = _is_npz if path.suffix.lower() == ".npz" else _is_parquet
        return {path: Layout("file of these clips' embeddings", lambda _: fits(path, ids))}
    ark, scp = files
    pair = Layout("Kaldi archive and list of these clips", lambda _: _lists_only(scp, ark, ids))
    # These are written only to stand in for a folder's own `utt2spk` or `utt2split`, which always stays.
    labels = Layout("list of labels", lambda own: own.with_name(own.suffix[1:]).exists() and pair.fits(own))
    return {ark: pair, scp: pair} | {
        path.with_suffix(f".{name}"): labels for name in (kaldi.SPEAKERS, kaldi.SPLITS)
    }


def _is_npz(path: Path, ids: Collection[str]) -> bool:
    """Uncompressed, with text ids and float32 vectors, and no other arrays than evenvoice's."""
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            if list(arrays)[:2] != list(npz.ARRAYS[:2]) or not arrays.keys() <= set(npz.ARRAYS):
                return False
            if any(member.compress_type != zipfile.ZIP_STORED for member in arrays.values()):
                return False
            texts, vectors = (_array_type(archive, arrays[name]) for name in npz.ARRAYS[:2])
            if texts.kind != "U" or vectors != np.float32:
                return False
            with archive.open(arrays["ids"]) as file:
                return archive.comment == MARK or mostly_shared(np.load(file).ravel(), ids)
    except zipfile.BadZipFile:
        return False


def _array_type(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.dtype:
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        return np.lib.format.read_array_header_1_0(file)[2]


def _is_parquet(path: Path, ids: Collection[str]) -> bool:
    schema = pq.read_schema(path)
    *texts, vectors = schema
    return (
        {field.name for field in texts} <= {"id", "speaker", "split"}
        and vectors.name == "embedding"
        and pa.types.is_fixed_size_list(vectors.type)
        and (
            schema.metadata == parquet.METADATA
            if schema.metadata
            else mostly_shared(pq.read_table(path, columns=["id"])["id"].to_pylist(), ids)
        )
    )


def _lists_only(scp: Path, ark: Path, ids: Collection[str]) -> bool:
    """Whether the list names these clips in just this archive, by an absolute path, as binary floats."""
    places = dict(line.split(" ", 1) for line in scp.read_text("utf-8").splitlines())
    (archive,) = map(Path, {place.rpartition(":")[0] for place in places.values()})
    is_binary = Layout.of_text("archive", " \0BFV ").may_replace(ark)
    # A turn's id is that of its clip, then @ and its start.
    is_shared = mostly_shared(places, ids) or mostly_shared((one.rsplit("@", 1)[0] for one in places), ids)
    return archive.is_absolute() and archive.name == ark.name and is_binary and is_shared
