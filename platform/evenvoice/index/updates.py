"""Changing an index's contents. New shards are written here, and `files.write_contents` makes them count."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from evenvoice.errors import UserError
from evenvoice.index.clips import Clips, Entries
from evenvoice.index.coded import CodedGallery
from evenvoice.index.coder import train_coder
from evenvoice.index.contents import Contents
from evenvoice.index.names import Names
from evenvoice.index.rewriting import Batch, Rewriter
from evenvoice.index.samples import Samples, spread, training_clips
from evenvoice.index.search import PROBE_FROM, Searcher
from evenvoice.index.shards import Rows
from evenvoice.index.small import SmallGallery
from evenvoice.index.strangers import Strangers
from evenvoice.index.workers import Workers
from evenvoice.threads import one_thread_if_small

CODE_FROM = 4096
"""A gallery takes its code when it reaches this many entries."""
FEWEST_TRAINING_VOICES = 24
STAND_IN_CLIPS = 4000
CALIBRATION_CLIPS = 50_000
_NARROW_BEAM, _NARROW_FROM = 2, 200_000
_NAMES_A_LOOKUP = 1 << 20
_STAND_INS_FROM_SHARE = 0.01
"""Stand-ins meet every entry, so a large index takes them only from an addition of this share of it."""

log = logging.getLogger(__name__)


def training_samples(clips: Clips, entries: Entries, coded: bool) -> Samples | None:
    """None if the clips are by too few other people. A code learns those by heart, and suits nobody else.

    `coded` says that the user asked for codes from the start.
    """
    clips = training_clips(clips)
    samples, takes_code = Samples.of(clips, by_speaker=True), coded or len(entries) >= CODE_FROM
    # Clips without a speaker teach no whitening, and may be by the very people who are enrolled.
    is_used = (takes_code | (clips.speakers != b"")) & ~_must_go(samples, entries, takes_code)
    if not is_used.all():
        log.warning(
            "%s: %d of %d training clips are left out, since they are or may be by enrolled speakers.",
            clips.source,
            (~is_used).sum(),
            len(clips),
        )
    if (voices := len(np.unique(samples.voices[is_used]))) < FEWEST_TRAINING_VOICES:
        log.warning(
            "%s has training clips of only %d voices, and a code needs %d. The index learns from its "
            "entries instead, and keeps their vectors until there are %d.",
            clips.source,
            voices,
            FEWEST_TRAINING_VOICES,
            CODE_FROM,
        )
        return None
    return samples.take(is_used)


def with_entries(
    contents: Contents, entries: Entries, rewriter: Rewriter, replacing: bool = False, coded: bool = False
) -> Contents:
    """With `coded`, even a small gallery takes its code."""
    gallery = contents.gallery
    gallery.whitener.require_dimension(entries.clips.matrix.shape[1], entries.clips.source)
    replaced = _enrolled_rows(contents, entries, replacing)
    if isinstance(gallery, CodedGallery):
        gallery = rewriter.changed(gallery, rewriter.encode(gallery.whitener, entries), replaced)
        grown = replace(contents, gallery=gallery)
        return (
            _with_stand_ins(grown, entries, rewriter.workers) if takes_stand_ins(contents, entries) else grown
        )
    gallery = gallery.without(replaced)
    if contents.calibrated and contents.kind == "speakers":
        gallery = replace(gallery, calibration=_true_strangers(gallery.calibration, _samples_of(entries)))
    takes_code = coded or len(gallery) + len(entries) >= CODE_FROM
    if gallery.training and (going := _must_go(gallery.training, entries, takes_code)).any():
        log.warning("The index deletes %d of its training clips, which are by these speakers.", going.sum())
        left = gallery.training.take(~going)
        gallery = gallery.trained_on(left if len(np.unique(left.voices)) >= FEWEST_TRAINING_VOICES else None)
        contents = replace(
            contents, recipe=replace(contents.recipe, learns_from_entries=not gallery.training)
        )
    if takes_code:
        return _with_code(contents, gallery, entries, rewriter)
    return _with_small(contents, gallery.with_entries(entries))


def takes_stand_ins(contents: Contents, entries: Entries) -> bool:
    """Whether clips of these new entries will be scored against the whole of a coded gallery."""
    size = len(contents.gallery)
    return not contents.calibrated and (size < PROBE_FROM or len(entries) >= _STAND_INS_FROM_SHARE * size)


def without(contents: Contents, names: Iterable[str], rewriter: Rewriter) -> Contents:
    gallery = contents.gallery
    unwanted = Names.of(sorted({str(name).encode("utf-8", "backslashreplace") for name in names}))
    if not len(unwanted):
        raise UserError("No name is given. Name the speakers, or in a pool the clips, to remove.")
    if (rows := gallery.rows_of(unwanted)).min() < 0:
        raise UserError(
            f"{unwanted[int(rows.argmin())]!r} is not in the index, so nothing was removed. Check the name."
        )
    if isinstance(gallery, SmallGallery):
        # Two files may number their clips alike, so an id does not show that a clip is the same.
        if contents.kind == "pool":
            calibration = gallery.calibration.without_copies_of(gallery.means[rows])
        else:
            calibration = gallery.calibration.without(unwanted)
        return _with_small(contents, replace(gallery.without(rows), calibration=calibration).refitted())
    if len(rows) == len(gallery) and contents.recipe.learns_from_entries:
        # The code goes with the last of the voices that it was learnt from, and its thresholds with it.
        return _with_small(
            replace(contents, calibrated=False), SmallGallery.empty(len(gallery.whitener.mean), None)
        )
    return replace(contents, gallery=rewriter.changed(gallery, [], rows))


def calibrated(contents: Contents, clips: Clips, workers: Workers | None) -> Contents:
    """A clip by an enrolled speaker counts as a stranger to the other entries."""
    gallery = contents.gallery
    if not len(gallery):
        raise UserError("The index is empty, so there is nothing to calibrate. Enrol someone first.")
    gallery.whitener.require_dimension(clips.matrix.shape[1], clips.source)
    clips = clips.take(spread(len(clips), CALIBRATION_CLIPS))
    if nameless := (clips.speakers == b"").sum():
        log.warning(
            "%d clips name no speaker, so each is taken for another person. If they are by fewer people, "
            "name the speakers in a manifest, or there will be more false alarms than asked.",
            nameless,
        )
    samples = Samples.of(clips, by_speaker=contents.kind == "speakers")
    only = gallery.names(np.zeros(1, int))
    if len(gallery) == 1 and contents.kind == "speakers" and only.hashes()[0] in samples.owners:
        raise UserError(f"{clips.source} has clips of {only[0]!r}, the only entry. Leave them out.")
    if isinstance(gallery, SmallGallery):
        samples = _true_strangers(samples, gallery.clips) if contents.kind == "speakers" else samples
        gallery = replace(gallery, calibration=samples)
    return replace(contents, gallery=gallery, strangers=_scored(contents, samples, workers), calibrated=True)


def _true_strangers(calibration: Samples, enrolled: Samples) -> Samples:
    """An enrolled speaker among the strangers would raise the threshold, and outlast their own removal."""
    kept = calibration.without_aliases_of(enrolled)
    if lost := len(calibration.owners) - len(kept.owners):
        log.warning("%d calibration clips are by enrolled speakers, and are left out.", lost)
    return kept


def _samples_of(entries: Entries) -> Samples:
    return Samples.of(training_clips(entries.clips), entries.by_speaker)


def _must_go(training: Samples, entries: Entries, takes_code: bool) -> np.ndarray:
    """Which training clips are by these entries' speakers, who could else never be erased."""
    is_named, found = training.owners != Names.of([b""]).hashes(), np.zeros(len(training.owners), bool)
    voices = len(np.unique(training.owners[is_named]))
    # Among thousands of voices, one's share in the code is as small as when it is learnt from the entries.
    if voices and not (takes_code and voices >= CODE_FROM):
        for first in range(0, len(entries.clips), _NAMES_A_LOOKUP):
            speakers = Names.of(entries.clips.speakers[first : first + _NAMES_A_LOOKUP])
            found |= np.isin(training.owners, speakers.hashes())
    return found & is_named


def _enrolled_rows(contents: Contents, entries: Entries, replacing: bool) -> np.ndarray:
    gallery, parts = contents.gallery, [np.empty(0, np.int64)]
    for block in entries.blocks(_NAMES_A_LOOKUP) if len(gallery) else ():
        rows = gallery.rows_of(block.names)
        parts.append(rows[rows >= 0])
    if len(rows := np.concatenate(parts)) and not replacing:
        raise UserError(
            f"{gallery.names(rows[:1])[0]!r} is in the index already ({len(rows)} in all), "
            "so nothing was added. To enrol them anew from these clips alone, add --replace."
        )
    return rows


def _with_small(contents: Contents, gallery: SmallGallery) -> Contents:
    """The strangers are scored again, since the entries and their whitening have changed."""
    contents = replace(contents, gallery=gallery)
    samples = gallery.calibration if contents.calibrated else _stand_ins(gallery.clips)
    return replace(contents, strangers=_scored(contents, samples, None))


def _with_code(contents: Contents, small: SmallGallery, entries: Entries, rewriter: Rewriter) -> Contents:
    """Encode a small gallery's entries along with the new ones. Its clips are used a last time."""
    samples = small.training or Samples.joined([small.clips, _samples_of(entries)]).evened()
    coder = train_coder(samples, contents.recipe)
    if len(small) + len(entries) >= _NARROW_FROM:
        coder = replace(coder, beam=_NARROW_BEAM)
    batches = rewriter.encode(coder, entries)
    if len(small):
        with one_thread_if_small(len(small)):
            batches.append(
                Batch.write(rewriter.scratch, Rows(small.entry_names, coder.voiceprints(small.means)))
            )
    gallery = rewriter.changed(CodedGallery(coder, [], []), batches, np.empty(0, np.int64))
    contents = replace(contents, gallery=gallery)
    if contents.calibrated:
        samples = small.calibration
    else:
        samples = _stand_ins(Samples.joined([small.clips, _stand_ins_of(entries)]))
    return replace(contents, strangers=_scored(contents, samples, rewriter.workers))


def _with_stand_ins(contents: Contents, entries: Entries, workers: Workers | None) -> Contents:
    """Until real strangers are given, an enrolled clip is one to every entry but its own."""
    newer = _scored(contents, _stand_ins_of(entries), workers)
    return replace(contents, strangers=contents.strangers.extended(newer))


def _stand_ins(samples: Samples) -> Samples:
    return samples.take(spread(len(samples.owners), STAND_IN_CLIPS))


def _stand_ins_of(entries: Entries) -> Samples:
    clips = entries.clips.take(entries.order[spread(len(entries.order), STAND_IN_CLIPS)])
    return Samples.of(clips, entries.by_speaker)


def _scored(contents: Contents, samples: Samples, workers: Workers | None) -> Strangers:
    """Each sample's best score against an entry that is not its own."""
    gallery, searcher = contents.gallery, Searcher(contents, workers)
    if len(gallery) == 1:
        samples = samples.without(gallery.names(np.zeros(1, int)))

    def best(rescoring: bool) -> np.ndarray:
        if not len(gallery):
            return np.full(len(samples.owners), -1, np.float32)
        rows, scores = searcher.search_means(
            samples.vectors.astype(np.float32), 2, "scan", rescoring=rescoring
        )
        return np.where(gallery.names(rows[:, 0]).hashes() == samples.owners, scores[:, -1], scores[:, 0])

    code_scores = best(rescoring=False)
    is_rescored = isinstance(gallery, CodedGallery) and gallery.whitener.keeps_vectors
    _, voices, counts = np.unique(samples.voices, return_inverse=True, return_counts=True)
    return Strangers(
        code_scores,
        best(rescoring=True) if is_rescored else code_scores,
        np.full(len(voices), len(gallery)),
        1 / counts[voices],
    )
