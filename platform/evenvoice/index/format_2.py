"""Indexes of format 2: one folder of `.npy` files. Their first update turns them into shards."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from evenvoice.index.arrays import ArrayFile, Layout
from evenvoice.index.coded import CodedGallery
from evenvoice.index.coder import Recipe, coder_of, model_layout
from evenvoice.index.contents import Contents
from evenvoice.index.format_2_probe import ShardOfCells
from evenvoice.index.header import Header2
from evenvoice.index.names import Names
from evenvoice.index.rewriting import ENTRIES_A_BATCH, Batch, Rewriter
from evenvoice.index.shard_set import ShardSet
from evenvoice.index.shards import Part, Shard
from evenvoice.index.strangers import Strangers


class _Gallery(CodedGallery):
    @cached_property
    def shard_set(self) -> ShardSet:
        return ShardOfCells(self.placed_shards)


def read_format_2(folder: Path, header: Header2) -> Contents:
    """The gallery is one shard, without a directory."""

    def file(name: str) -> ArrayFile:
        return ArrayFile(folder / header.arrays / f"{name}.npy", header.digests.get(name, ""))

    def read(names: str, layout: Layout) -> list[np.ndarray]:
        return [file(name).arrays([one])[0] for name, one in zip(names.split(), layout, strict=False)]

    model = read("mean whitening denoising codebooks", model_layout(header.dimension, header.bits))
    coder = coder_of(model, header.bits, header.beam, header.keeps_vectors)
    layout = Shard.layout(header.entries, header.bits, coder.kept_dimension)
    blocks, lengths, vectors = read("blocks lengths vectors", layout)
    names = Names.of(*read("names", [(np.bytes_, (header.entries,))]))
    part = Part(0, header.entries, file("blocks"), {"shard": Shard(blocks, lengths, vectors, names)})
    part.file.hold()
    return Contents(
        kind=header.kind,
        encoder=header.encoder,
        # What the code was trained on is not recorded, so it is never thrown away.
        recipe=Recipe(header.bits, 0, header.keeps_vectors, learns_from_entries=False),
        gallery=_Gallery(coder, [part] if header.entries else [], []),
        strangers=Strangers(*read("code_scores final_scores gallery_sizes voice_shares", Strangers.LAYOUT)),
        calibrated=header.calibrated,
    )


def in_shards(contents: Contents, rewriter: Rewriter) -> Contents:
    """The same codes in today's files."""
    old = contents.gallery
    assert isinstance(old, CodedGallery)
    batches = []
    if len(old):
        rows = old.shard(0).rows()
        for first in range(0, len(old), ENTRIES_A_BATCH):
            part = rows.take(np.arange(first, min(first + ENTRIES_A_BATCH, len(old))))
            batches.append(Batch.write(rewriter.scratch, part))
    empty = CodedGallery(old.whitener, [], [])
    return replace(contents, gallery=rewriter.changed(empty, batches, np.empty(0, np.int64)))
