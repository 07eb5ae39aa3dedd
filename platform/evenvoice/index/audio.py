"""Embedding audio for an index, with the speaker encoder that it recorded."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.corpora.audio import BadClip, read_clip
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.encoders.speakers import load_speaker_encoder
from evenvoice.errors import UserError
from evenvoice.hardware import best_device
from evenvoice.progress import progress
from evenvoice.store.embeddings import Embeddings

MOST_BAD_SHARE = 0.05
_CLIPS_A_BATCH = 32

log = logging.getLogger(__name__)


def embed_clips(listing: pd.DataFrame, checkpoint: Checkpoint) -> Embeddings:
    """A clip that cannot be decoded is logged and left out, unless more than one and 5% are such."""
    encoder, vectors, used = load_speaker_encoder(checkpoint, best_device(), "auto"), [], []
    clips = listing.astype(object).where(listing.notna(), None).to_dict("records")
    most_bad, bad = min(max(1, int(MOST_BAD_SHARE * len(clips))), len(clips) - 1), 0
    with progress("Embedding clips", len(clips)) as show:
        for start in range(0, len(clips), _CLIPS_A_BATCH):
            waves = []
            for row, clip in enumerate(clips[start : start + _CLIPS_A_BATCH], start):
                try:
                    waves.append(read_clip(Path(clip["path"]), clip.get("start"), clip.get("end")))
                    used.append(row)
                except (BadClip, OSError) as error:
                    problem = f"The clip {clip['id']!r} at {clip['path']} cannot be used: {error}."
                    if (bad := bad + 1) > most_bad:
                        raise UserError(
                            f"{problem} That is too many: {bad} of {len(clips)}. Mend or remove them."
                            if most_bad
                            else problem
                        ) from error
                    log.warning("%s It is left out.", problem)
            vectors.append(encoder.embed(waves))
            show(len(used) + bad)
    kept = listing.iloc[used]
    speakers, splits = (kept[name].to_numpy() if name in kept else None for name in ("speaker", "split"))
    if speakers is not None:
        for speaker in sorted(set(listing["speaker"].dropna()) - set(speakers)):
            log.warning("The speaker %r has no usable clip, and is left out.", speaker)
    return Embeddings(kept["id"].to_numpy(), np.concatenate(vectors), speakers, splits)
